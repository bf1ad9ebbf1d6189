//! systemd's syntax, as systemd.syntax(7), systemd.exec(5) and systemd.service(5) give it. It is near a shell's, but a
//! `#` inside a line is text, and each kind of file has its own rule for backslashes.

use std::iter::Peekable;
use std::str::Chars;

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

/// The keys and values of a unit file's `[Service]` section, in order.
pub(super) fn service_settings(text: &str) -> Vec<(String, String)> {
    let (mut settings, mut line, mut is_service) = (Vec::new(), String::new(), false);
    let parts = text.trim_start_matches('\u{feff}').lines().filter(|part| !part.trim_start().starts_with(['#', ';']));
    // The empty part ends a last line that asks for more.
    for part in parts.chain([""]) {
        line.push_str(part);
        if (part.len() - part.trim_end_matches('\\').len()) % 2 == 1 {
            line.pop();
            line.push(' ');
            continue;
        }
        if line.trim().starts_with('[') {
            is_service = line.trim() == "[Service]";
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_service) {
            settings.push((key.trim().into(), value.trim().into()));
        }
        line.clear();
    }
    settings
}

/// The words of `ExecStart=` or `Environment=`, which take C's escapes and `%%`.
pub(super) fn setting_words(value: &str) -> Vec<String> {
    split(value, c_escape).iter().map(|word| word.replace("%%", "%")).collect()
}

/// The words that `$NAME` stands for.
pub(super) fn variable_words(value: &str) -> Vec<String> {
    split(value, |rest, word| word.extend(rest.next()))
}

/// `escape` reads what follows a backslash into the word.
fn split(text: &str, escape: impl Fn(&mut Chars, &mut String)) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut rest = text.chars();
    while let Some(c) = rest.next() {
        if quote.is_none() && BLANKS.contains(&c) {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match c {
            '\\' => escape(&mut rest, word),
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => word.push(c),
        }
    }
    words.extend(word);
    words
}

/// One that systemd does not know stays as it is.
fn c_escape(rest: &mut Chars, word: &mut String) {
    let text = rest.as_str();
    let number = |start, end, radix| {
        let code = u32::from_str_radix(text.get(start..end)?, radix).ok()?;
        Some((char::from_u32(code)?, end))
    };
    let named = |c| "abfnrtvs\\\"'".chars().zip("\x07\x08\x0c\n\r\t\x0b \\\"'".chars()).find(|(name, _)| *name == c);
    let meant = match text.chars().next() {
        Some('x') => number(1, 3, 16),
        Some('u') => number(1, 5, 16),
        Some('U') => number(1, 9, 16),
        Some('0'..='3') => number(0, 3, 8),
        other => other.and_then(named).map(|(_, c)| (c, 1)),
    };
    let (c, length) = meant.unwrap_or(('\\', 0));
    word.push(c);
    *rest = text[length..].chars();
}

/// Fills in `${NAME}` and `$$`. An unknown name gives nothing, and what a value holds is not filled in again.
pub(super) fn fill_in<'a>(word: &str, variable: impl Fn(&str) -> Option<&'a str>) -> String {
    let (mut filled, mut rest) = (String::new(), word);
    while let Some((before, after)) = rest.split_once('$') {
        filled.push_str(before);
        if let Some((name, after)) = after.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
            filled.push_str(variable(name).unwrap_or_default());
            rest = after;
        } else {
            filled.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    filled + rest
}

/// The names and values in an `EnvironmentFile=`, in order.
pub(super) fn environment_file(text: &str) -> Vec<(String, String)> {
    let (mut variables, mut rest) = (Vec::new(), text.chars().peekable());
    while let Some(first) = rest.find(|c| !BLANKS.contains(c)) {
        let is_comment = ['#', ';'].contains(&first);
        let mut name = String::from(first);
        name.extend(std::iter::from_fn(|| rest.next_if(|c| *c != '\n' && (is_comment || *c != '='))));
        if rest.next() == Some('=') {
            variables.push((name.trim_end().into(), file_value(&mut rest)));
        }
    }
    variables
}

/// Quotes count only at its start, and may hold line breaks.
fn file_value(rest: &mut Peekable<Chars>) -> String {
    let mut value = String::new();
    loop {
        while rest.next_if(|c| [' ', '\t'].contains(c)).is_some() {}
        let Some(quote) = rest.next_if(|c| ['"', '\''].contains(c)) else { break };
        while let Some(c) = rest.next().filter(|c| *c != quote) {
            if c != '\\' || quote == '\'' {
                value.push(c);
            } else if rest.next_if_eq(&'\n').is_none() {
                value.push(rest.next_if(|c| ['"', '\\', '`', '$'].contains(c)).unwrap_or(c));
            }
        }
    }
    let mut kept = value.len();
    while let Some(c) = rest.next().filter(|c| !['\r', '\n'].contains(c)) {
        value.extend(if c == '\\' { rest.next().filter(|c| !['\r', '\n'].contains(c)) } else { Some(c) });
        if !BLANKS.contains(&c) {
            kept = value.len();
        }
    }
    value.truncate(kept);
    value
}
