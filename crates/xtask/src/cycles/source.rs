//! Reads just enough of a crate's source to know its modules and the paths that each one names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

/// The names from the crate's root down to a module.
pub type ModulePath = Vec<String>;

#[derive(Default)]
pub struct Crate {
    modules: BTreeSet<ModulePath>,
    /// The path behind each name that a module has imported.
    imported: BTreeMap<(ModulePath, String), Vec<String>>,
    /// Every path as it is written, with the module that has it.
    pub paths: Vec<(ModulePath, Vec<String>)>,
}

impl Crate {
    pub fn read(src: &Path) -> io::Result<Self> {
        let mut source = Self::default();
        source.add_folder(&[], src)?;
        Ok(source)
    }

    fn add_folder(&mut self, module: &[String], folder: &Path) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = path.file_stem().unwrap_or_default().display().to_string();
            let mut inner = module.to_vec();
            if !["lib", "main", "mod"].contains(&name.as_str()) {
                inner.push(name);
            }
            if path.is_dir() {
                self.add_folder(&inner, &path)?;
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                self.add_file(inner, &fs::read_to_string(&path)?);
            }
        }
        Ok(())
    }

    pub fn add_file(&mut self, mut module: ModulePath, text: &str) {
        self.modules.insert(module.clone());
        let tokens = tokens(text);
        // For each open brace, whether it began a module.
        let mut braces = Vec::new();
        let mut rest = tokens.as_slice();
        loop {
            rest = match rest {
                [] => return,
                ["mod", name, "{", rest @ ..] => {
                    module.push((*name).into());
                    self.modules.insert(module.clone());
                    braces.push(true);
                    rest
                }
                ["{", rest @ ..] => {
                    braces.push(false);
                    rest
                }
                ["}", rest @ ..] => {
                    if braces.pop() == Some(true) {
                        module.pop();
                    }
                    rest
                }
                ["use", rest @ ..] => self.add_import(&module, Vec::new(), rest),
                [first, "::", ..] if is_name(first) => {
                    let mut path = Vec::new();
                    let rest = take_path(rest, &mut path);
                    self.paths.push((module.clone(), path));
                    rest
                }
                [_, rest @ ..] => rest,
            };
        }
    }

    /// Reads one branch of a `use`, which continues `path`. Returns the tokens after it.
    fn add_import<'a>(&mut self, module: &[String], mut path: Vec<String>, tokens: &'a [&'a str]) -> &'a [&'a str] {
        let mut rest = take_path(tokens, &mut path);
        if let ["{", ..] = rest {
            while let ["{" | ",", branch @ ..] = rest {
                if let ["}", after @ ..] = branch {
                    return after;
                }
                rest = self.add_import(module, path.clone(), branch);
            }
            return rest.get(1..).unwrap_or_default();
        }
        path.retain(|name| name != "self");
        let name = match rest {
            ["*", after @ ..] => {
                rest = after;
                None
            }
            ["as", name, after @ ..] => {
                rest = after;
                Some((*name).to_owned())
            }
            _ => path.last().cloned(),
        };
        if let Some(name) = name {
            self.imported.insert((module.to_vec(), name), path.clone());
        }
        self.paths.push((module.to_vec(), path));
        rest
    }

    /// The module that defines what `path` means in `from`. `None` if that is in another crate.
    pub fn module_of(&self, from: &[String], path: &[String]) -> Option<ModulePath> {
        let mut module = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            let child = [module.as_slice(), std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if self.modules.contains(&child) => module = child,
                _ => match self.imported.get(&(module.clone(), name.clone())) {
                    // `use anyhow::anyhow` starts with the name that it imports.
                    Some(origin) if origin.first() != Some(name) => module = self.module_of(&module, origin)?,
                    None if index > 0 => break,
                    _ => return None,
                },
            }
        }
        Some(module)
    }
}

/// Moves the names in `a::b::c` to `path`, and returns the tokens after them.
fn take_path<'a>(mut tokens: &'a [&'a str], path: &mut Vec<String>) -> &'a [&'a str] {
    while let [name, rest @ ..] = tokens
        && is_name(name)
    {
        path.push((*name).into());
        let ["::", rest @ ..] = rest else { return rest };
        tokens = rest;
    }
    tokens
}

fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphanumeric() || c == '_')
}

/// Names and punctuation. A comment or a literal is one token, which means nothing here.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        if text.is_empty() {
            return tokens;
        }
        let (token, rest) = text.split_at(token_length(text));
        if !token.starts_with("//") {
            tokens.push(token);
        }
        text = rest;
    }
}

fn token_length(text: &str) -> usize {
    let through = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    match text.as_bytes() {
        [b'/', b'/', ..] => through(2, "\n"),
        [b'/', b'*', ..] => through(2, "*/"),
        [b':', b':', ..] => 2,
        [b'r', b'"', ..] => through(2, "\""),
        [b'r', b'#', b'"', ..] => through(3, "\"#"),
        [b'b', b'r', b'#', b'"', ..] => through(4, "\"#"),
        [b'r', b'#', b'#', b'"', ..] => through(4, "\"##"),
        [b'\'', b'\\', ..] => through(3, "'"),
        [b'\'', _, b'\'', ..] => 3,
        [b'"', ..] => {
            let mut end = 1;
            while end < text.len() && text.as_bytes()[end] != b'"' {
                end += if text.as_bytes()[end] == b'\\' { 2 } else { 1 };
            }
            text.len().min(end + 1)
        }
        _ if is_name(text) => text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()),
        _ => text.chars().next().map_or(0, char::len_utf8),
    }
}
