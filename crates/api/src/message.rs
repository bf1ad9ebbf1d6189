//! Text from a node, made safe to store and show.

/// The most characters in a message from a node.
pub const MESSAGE_LIMIT: usize = 2000;

/// Makes text safe to show: one line, no control characters and at most [`MESSAGE_LIMIT`] characters.
pub fn one_line(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    words.join(" ").chars().take(MESSAGE_LIMIT).collect()
}
