//! Kubernetes quantities, exact enough to compare.

use serde_json::Value;

const SUFFIXES: [(&str, f64); 11] = [
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("Pi", 1_125_899_906_842_624.0),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
];

pub fn of(value: &Value) -> Option<f64> {
    let Value::String(text) = value else { return value.as_f64() };
    let suffixed = SUFFIXES.into_iter().find_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, factor)));
    let (number, factor) = suffixed.unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * factor)
}

/// An eviction threshold, which may be a percentage of `capacity`. The kubelet takes 100% to mean none.
pub fn threshold(value: &Value, capacity: f64) -> Option<f64> {
    match value.as_str().and_then(|text| text.strip_suffix('%')) {
        Some("100") => Some(0.0),
        Some(percent) => Some(percent.parse::<f64>().ok()? / 100.0 * capacity),
        None => of(value),
    }
}
