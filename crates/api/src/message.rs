//! Text from a node, made safe to store and show.

/// The most characters in a message from a node.
pub const MESSAGE_LIMIT: usize = 2000;

/// Makes text safe to show: one line, no control characters and at most [`MESSAGE_LIMIT`] characters.
pub fn one_line(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    words.join(" ").chars().take(MESSAGE_LIMIT).collect()
}

/// The same for a line whose spacing matters. A control character becomes a visible mark, and a tab stays.
pub fn printable(line: &str) -> String {
    line.chars().map(|c| if c.is_control() && c != '\t' { '\u{fffd}' } else { c }).collect()
}
