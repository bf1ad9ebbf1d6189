//! Properties of the durations and times that a spec may hold. Each run tries the same cases.

use kubeturn::input;
use kubeturn_api::Window;
use kubeturn_core::rollout::Schedule;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const PIECES: &[&str] = &["1", "90", "h", "m", "s", "1m", "d", "-", ".", " ", "\n", "PT", "٣"];

fn is_valid(spec: &Value) -> bool {
    let file = json!({"apiVersion": "kubeturn.dev/v1alpha1", "kind": "ClusterConfig", "metadata": {"name": "cluster"}, "spec": spec});
    input::read(file.to_string().as_bytes()).is_valid()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn only_hours_minutes_and_seconds_are_valid(pieces in prop::collection::vec(select(PIECES), 0..5)) {
        let text = pieces.concat();
        let units: Vec<_> = text.split_inclusive(['h', 'm', 's']).map(|part| part.trim_start_matches(['0', '1', '9'])).collect();
        let counts: Vec<_> = text.split_terminator(['h', 'm', 's']).collect();
        let is_in_order = ["h", "m", "s", "hm", "hs", "ms", "hms"].contains(&units.concat().as_str());
        let expected = is_in_order && text.ends_with(['h', 'm', 's']) && counts.iter().all(|count| !count.is_empty());
        prop_assume!(counts.iter().all(|count| count.len() <= 5));
        prop_assert_eq!(is_valid(&json!({"rollout": {"minReady": text}})), expected);
    }

    #[test]
    fn a_start_is_valid_if_it_is_a_time_of_day(hour in 0..30, minute in 0..70, width in 1..3_usize, tail in "(:00| |é)?") {
        let window = json!({"start": format!("{hour:0width$}:{minute:02}{tail}"), "duration": "1h"});
        let expected = hour < 24 && minute < 60 && tail.is_empty();
        prop_assert_eq!(is_valid(&json!({"rollout": {"windows": [window]}})), expected);
        prop_assert_eq!(Schedule::new(&[serde_json::from_value::<Window>(window).unwrap()]).is_ok(), expected);
    }
}
