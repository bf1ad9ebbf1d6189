//! Edits a Corefile line by line, so that all else stays as it is.
//!
//! Each line that kubeturn adds ends in a mark, and each that it replaces stays as a comment. So an edit can be taken
//! back from the text alone, whatever people have changed around it.

use std::collections::BTreeMap;
use std::ops::Range;

use kubeturn_api::CoreDnsSpec;

const MARK: &str = " # kubeturn";
const WAS: &str = "# before kubeturn: ";
/// CoreDNS's plugins use three. Deeper braces are read as words, so that no text can fill the stack.
const DEPTH_LIMIT: usize = 16;

#[derive(Clone, Debug)]
struct Token<'a> {
    text: &'a str,
    line: usize,
    /// Within its line.
    span: Range<usize>,
    ends_line: bool,
    is_quoted: bool,
}

/// A server block or a directive.
#[derive(Debug, Default)]
pub struct Item<'a> {
    words: Vec<Token<'a>>,
    brace: Option<Token<'a>>,
    pub inner: Vec<Item<'a>>,
}

/// A quoted word may hold braces and line breaks. Its text is what its first line has inside the quotes.
fn tokens(text: &str) -> Vec<Token<'_>> {
    let (mut all, mut is_quoted) = (Vec::<Token>::new(), false);
    for (line, content) in text.lines().enumerate() {
        let (mut start, mut is_escaped) = (None, false);
        let token = |span: Range<usize>, is_quoted| Token {
            text: &content[span.clone()],
            line,
            span,
            ends_line: false,
            is_quoted,
        };
        for (at, c) in content.char_indices().chain([(content.len(), ' ')]) {
            if is_quoted {
                is_quoted = c != '"' || is_escaped;
                is_escaped = c == '\\' && !is_escaped;
                if !is_quoted || at == content.len() {
                    all.extend(start.take().map(|from| token(from..at, true)));
                }
            } else if c.is_whitespace() || c == '#' {
                all.extend(start.take().map(|from| token(from..at, false)));
                if c == '#' {
                    break;
                }
            } else if c == '"' && start.is_none() {
                (is_quoted, start) = (true, Some(at + 1));
            } else {
                start.get_or_insert(at);
            }
        }
        if let Some(last) = all.last_mut().filter(|_| !is_quoted) {
            last.ends_line = true;
        }
    }
    all
}

fn items<'a>(tokens: &mut impl Iterator<Item = Token<'a>>, depth: usize) -> Vec<Item<'a>> {
    let (mut all, mut item) = (Vec::new(), Item::default());
    while let Some(token) = tokens.next() {
        match token.text {
            "}" if !token.is_quoted => break,
            "{" if !token.is_quoted && depth < DEPTH_LIMIT => {
                // The brace may have a line of its own.
                let words =
                    if item.words.is_empty() { all.pop().unwrap_or_default() } else { std::mem::take(&mut item) };
                all.push(Item { brace: Some(token), inner: items(tokens, depth + 1), ..words });
            }
            _ => {
                // Only a block's list of zones goes on after a comma.
                let ends = token.ends_line && !(depth == 0 && token.text.ends_with(','));
                item.words.push(token);
                all.extend(ends.then(|| std::mem::take(&mut item)));
            }
        }
    }
    all.extend((!item.words.is_empty()).then_some(item));
    all
}

pub fn blocks(text: &str) -> Vec<Item<'_>> {
    items(&mut tokens(text).into_iter(), 0)
}

impl<'a> Item<'a> {
    pub fn words(&self) -> Vec<&'a str> {
        self.words.iter().map(|token| token.text).collect()
    }

    pub fn directive(&self, name: &str) -> Option<&Self> {
        self.inner.iter().find(|item| item.words().first() == Some(&name))
    }

    /// On port 53.
    pub fn serves(&self, zone: &str) -> bool {
        self.words().iter().any(|key| {
            let key = key.trim_end_matches(',').trim_start_matches("dns://").trim_end_matches(":53");
            key.trim_end_matches('.').eq_ignore_ascii_case(zone.trim_end_matches('.'))
        })
    }
}

/// The text without kubeturn's edits.
pub fn withdraw(text: &str) -> String {
    let kept = text.split_inclusive('\n').filter(|line| line.starts_with(WAS) || !line.trim_end().ends_with(MARK));
    kept.map(|line| line.strip_prefix(WAS).unwrap_or(line)).collect()
}

struct Editor<'a> {
    lines: Vec<&'a str>,
    /// Lines to add, by the line that they go before.
    added: BTreeMap<usize, Vec<String>>,
    replaced: BTreeMap<usize, Vec<String>>,
}

fn awkward(item: &Item) -> String {
    let line = item.words.first().map_or(0, |token| token.line + 1);
    format!("line {line} of the Corefile cannot be edited. Give each directive a line of its own")
}

fn braced(head: &str, lines: Vec<String>) -> Vec<String> {
    let inner = lines.into_iter().map(|line| format!("    {line}"));
    std::iter::once(format!("{head} {{")).chain(inner).chain(["}".into()]).collect()
}

fn hosts_plugin(entries: Vec<String>) -> Vec<String> {
    braced("hosts", [entries, vec!["fallthrough".into()]].concat())
}

impl Editor<'_> {
    /// At the top of the item's braces.
    fn insert(&mut self, item: &Item, lines: impl IntoIterator<Item = String>) -> Result<(), String> {
        let brace = item.brace.as_ref().filter(|brace| brace.ends_line && brace.line + 1 < self.lines.len());
        let line = brace.ok_or_else(|| awkward(item))?.line;
        let indent = self.lines[line].len() - self.lines[line].trim_start().len();
        let indented = lines.into_iter().map(|line| format!("{}{line}", " ".repeat(indent + 4)));
        self.added.entry(line + 1).or_default().extend(indented);
        Ok(())
    }

    /// Gives a directive other words, and keeps the rest of its line.
    fn reword(&mut self, item: &Item, words: &str, following: Vec<String>) -> Result<(), String> {
        let (first, last) = item.words.first().zip(item.words.last()).ok_or_else(|| awkward(item))?;
        let line = self.lines[first.line].trim_end();
        if first.line != last.line || line.contains('"') || self.replaced.contains_key(&first.line) {
            return Err(awkward(item));
        }
        let new = format!("{}{words}{}", &line[..first.span.start], &line[last.span.end..]);
        self.replaced.insert(first.line, [vec![new], following].concat());
        Ok(())
    }

    fn forward(&mut self, block: &Item, zone: &str, servers: &[String]) -> Result<(), String> {
        let is_all = |item: &&Item| matches!(item.words()[..], ["forward", from, ..] if [".", zone].contains(&from));
        let words = format!("forward . {}", servers.join(" "));
        match block.inner.iter().find(is_all) {
            Some(forward) if forward.words()[2..] == *servers => Ok(()),
            Some(forward) => self.reword(forward, &words, Vec::new()),
            None => self.insert(block, [words]),
        }
    }

    /// A block may have the plugin only once.
    fn hosts(&mut self, block: &Item, mut entries: Vec<String>) -> Result<(), String> {
        let Some(hosts) = block.directive("hosts") else { return self.insert(block, hosts_plugin(entries)) };
        if hosts.brace.is_some() {
            entries.retain(|entry| hosts.inner.iter().all(|known| known.words().join(" ") != *entry));
            return self.insert(hosts, entries);
        }
        if !hosts.words.last().is_some_and(|last| last.ends_line) {
            return Err(awkward(hosts));
        }
        self.reword(hosts, &format!("{} {{", hosts.words().join(" ")), braced("", entries).split_off(1))
    }
}

/// The spec's own `corefile`, if it has one, with `upstreams`, `stubZones` and `hosts` applied.
pub fn whole(spec: &CoreDnsSpec) -> Result<Option<String>, String> {
    let has_edits = !(spec.upstreams.is_empty() && spec.stub_zones.is_empty() && spec.hosts.is_empty());
    match &spec.corefile {
        // It may have been copied from the cluster, marks and all.
        Some(text) if has_edits => edit(&withdraw(text), spec).map(Some),
        text => Ok(text.clone()),
    }
}

/// Applies `upstreams`, `stubZones` and `hosts` to a text that has no edits of kubeturn's. The spec must be frozen.
pub fn edit(text: &str, spec: &CoreDnsSpec) -> Result<String, String> {
    let blocks = blocks(text);
    let serving = |zone: &str| blocks.iter().find(|block| block.brace.is_some() && block.serves(zone));
    let root = || serving(".").ok_or("the Corefile has no block for the zone '.' on port 53");
    let mut editor = Editor { lines: text.split_inclusive('\n').collect(), added: [].into(), replaced: [].into() };
    if !spec.upstreams.is_empty() {
        editor.forward(root()?, ".", &spec.upstreams)?;
    }
    let is_zone = |zone: &&str| serving(zone).is_some() || spec.stub_zones.iter().any(|stub| stub.zone == *zone);
    let mut hosts = BTreeMap::<_, Vec<String>>::new();
    for host in &spec.hosts {
        // A query goes to the block with the longest zone, and to no other.
        let mut names = BTreeMap::<_, Vec<&str>>::new();
        for name in &host.names {
            let mut zones = std::iter::successors(Some(name.as_str()), |zone| Some(zone.split_once('.')?.1));
            names.entry(zones.find(is_zone).unwrap_or(".")).or_default().push(name);
        }
        for (zone, names) in names {
            hosts.entry(zone).or_default().push(format!("{} {}", host.ip, names.join(" ")));
        }
    }
    for stub in &spec.stub_zones {
        if let Some(block) = serving(&stub.zone) {
            editor.forward(block, &stub.zone, &stub.servers)?;
        } else {
            let mut plugins = ["errors", "cache 30", "loop"].map(String::from).to_vec();
            plugins.extend(hosts.remove(stub.zone.as_str()).map(hosts_plugin).unwrap_or_default());
            plugins.push(format!("forward . {}", stub.servers.join(" ")));
            editor.added.entry(0).or_default().extend(braced(&format!("{}:53", stub.zone), plugins));
        }
    }
    // One block may serve several zones.
    let mut by_block = BTreeMap::<_, (&Item, Vec<String>)>::new();
    for (zone, entries) in hosts {
        let block = serving(zone).map_or_else(root, Ok)?;
        by_block.entry(block.words[0].line).or_insert((block, Vec::new())).1.extend(entries);
    }
    by_block.into_values().try_for_each(|(block, entries)| editor.hosts(block, entries))?;
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut edited = String::new();
    for (index, line) in editor.lines.iter().chain(&[""]).enumerate() {
        let replacement = editor.replaced.get(&index);
        for new in editor.added.get(&index).into_iter().chain(replacement).flatten() {
            edited.extend([new, MARK, newline]);
        }
        edited.extend([if replacement.is_some() { WAS } else { "" }, line]);
    }
    Ok(edited)
}
