//! YAML documents that remember where each value stands and how it was written.

use std::collections::BTreeMap;
use std::fmt;

use kubeturn_api::flag_name;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use super::Problem;
use kubeturn_core::{items, text, yaml};

pub const DEPTH_LIMIT: usize = 48;

/// A key, or the position in a list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.into())
    }
}

pub(crate) fn show(path: &[Step]) -> String {
    let step = |step: &Step| match step {
        Step::Key(key) => format!(".{key}"),
        Step::Index(index) => format!("[{index}]"),
    };
    path.iter().map(step).collect::<String>().trim_start_matches('.').into()
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub line: u64,
    pub column: u64,
}

impl Place {
    pub const START: Self = Self { line: 1, column: 1 };

    fn of(location: &Location) -> Self {
        Self { line: location.line().max(1), column: location.column().max(1) }
    }
}

#[derive(Default)]
pub(super) struct Document {
    pub value: Value,
    /// One for each value. The first is the document's own.
    spots: Vec<Spot>,
    /// Where in `spots` a step from one of them leads. Whole paths would repeat each key for every value under it.
    steps: BTreeMap<(usize, Step), usize>,
}

struct Spot {
    place: Place,
    /// The text of a number, boolean or null.
    written: Option<String>,
}

/// Leaves out empty documents. Each item of a `List` counts as a document.
pub(super) fn parse(source: &str) -> Result<Vec<Document>, Problem> {
    let mut options = yaml::options();
    if let Some(budget) = &mut options.budget {
        budget.max_depth = DEPTH_LIMIT;
        // One anchor may well serve every override.
        budget.enforce_alias_anchor_ratio = false;
    }
    let roots: Vec<Spanned<Node>> = serde_saphyr::from_multiple_with_options(source, options).map_err(|error| {
        let place = error.location().as_ref().map_or(Place::START, Place::of);
        let words = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        if yaml::is_over_budget(&error) {
            return Problem::error(place, format!("the file is {}", yaml::too_large(DEPTH_LIMIT)));
        }
        Problem::error(place, format!("not valid YAML: {}", kubeturn_api::one_line(&words)))
    })?;
    let documents = roots.iter().flat_map(|root| root.value.list_items().unwrap_or(std::slice::from_ref(root)));
    let documents = documents.map(|root| {
        let mut document = Document::default();
        document.value = document.absorb(root, Place::of(&root.referenced), source);
        document
    });
    Ok(documents.filter(|document| !document.value.is_null()).collect())
}

impl Document {
    fn absorb(&mut self, node: &Spanned<Node>, place: Place, source: &str) -> Value {
        let own = self.spots.len();
        self.spots.push(Spot { place, written: None });
        let mut inside = |step, node, at: &Location| {
            self.steps.insert((own, step), self.spots.len());
            self.absorb(node, Place::of(at), source)
        };
        match &node.value {
            Node::List(list) => {
                list.iter().enumerate().map(|(index, item)| inside(Step::Index(index), item, &item.defined)).collect()
            }
            Node::Map(entries) => entries
                .iter()
                .map(|(key, value)| (&key.value, inside(key.value.as_str().into(), value, &key.defined)))
                .collect(),
            Node::Scalar(value) => {
                let span = node.defined.span();
                let range = || {
                    let start = usize::try_from(span.byte_offset()?).ok()?;
                    source.get(start..start + usize::try_from(span.byte_len()?).ok()?)
                };
                self.spots[own].written = range().filter(|_| !value.is_string()).map(String::from);
                value.clone()
            }
        }
    }

    /// The document's own spot, then one for each step of the path that is there.
    fn trail(&self, path: &[Step]) -> impl Iterator<Item = &Spot> {
        let mut path = path.iter();
        let next = move |spot: &usize| self.steps.get(&(*spot, path.next()?.clone())).copied();
        std::iter::successors(Some(0), next).filter_map(|spot| self.spots.get(spot))
    }

    /// Of the path, or of as much of it as is there.
    pub fn place(&self, path: &[Step]) -> Place {
        self.trail(path).last().map_or(Place::START, |spot| spot.place)
    }

    pub fn written(&self, path: &[Step]) -> Option<&str> {
        self.trail(path).nth(path.len())?.written.as_deref()
    }

    /// Of the field that a message starts with. Messages name an entry by its name, and a flag without its list.
    pub fn locate(&self, message: &str) -> Place {
        let words: Vec<_> = message.split(' ').take(4).map(|word| word.trim_matches([':', ',', '\''])).collect();
        let (mut path, mut value, mut rest) = (vec!["spec".into()], &self.value["spec"], words[0]);
        while let Some((steps, inner, after)) = descend(value, rest) {
            path.extend(steps);
            (value, rest) = (inner, after);
        }
        let named = words[1..].iter().find_map(|word| items(value).iter().rposition(|item| is_named(item, word)));
        path.extend(named.map(Step::Index));
        self.place(&path)
    }
}

fn is_named(item: &Value, name: &str) -> bool {
    [item, &item["name"], &item["flag"]].iter().any(|own| !name.is_empty() && flag_name(text(own)) == flag_name(name))
}

/// Follows the first part of `field`, and returns the rest.
fn descend<'a>(value: &'a Value, field: &'a str) -> Option<(Vec<Step>, &'a Value, &'a str)> {
    if let Some((name, rest)) = field.strip_prefix('[').and_then(|field| field.split_once(']')) {
        let index = items(value).iter().position(|item| is_named(item, name)).or(name.parse().ok())?;
        return Some((vec![Step::Index(index)], value.get(index)?, rest));
    }
    let (field, fields) = (field.trim_start_matches('.'), value.as_object()?);
    let by_key = fields.iter().find_map(|(key, inner)| {
        let rest = field.strip_prefix(key).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
        Some((vec![key.as_str().into()], inner, rest))
    });
    by_key.or_else(|| {
        fields.iter().find_map(|(key, list)| {
            let index = items(list).iter().rposition(|item| is_named(item, field))?;
            Some((vec![key.as_str().into(), Step::Index(index)], &list[index], ""))
        })
    })
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

impl Node {
    fn list_items(&self) -> Option<&[Spanned<Self>]> {
        let Self::Map(entries) = self else { return None };
        let field = |name: &str| entries.iter().find(|(key, _)| key.value == name).map(|(_, node)| &node.value);
        match (field("kind")?, field("items")?) {
            (Self::Scalar(kind), Self::List(items)) if kind == "List" => Some(items),
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E: de::Error>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
