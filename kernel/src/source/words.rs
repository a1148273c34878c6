//! A word, or a nested list of words, each spelled as it was written.
//!
//! serde must ask for "any value" to tell a word from a list, and YAML then turns `3.10` into 3.1.
//! So a word that is not a string is cut from the source text instead.

use std::fmt;

use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::Source;

#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(crate) struct Words(Spanned<Shape>);

enum Shape {
    Text(String),
    Literal,
    List(Vec<Words>),
}

impl Words {
    pub(crate) fn word(&self, source: &Source) -> Option<String> {
        match &self.0.value {
            Shape::Text(text) => Some(text.clone()),
            Shape::Literal => {
                let span = self.0.defined.span();
                let start = usize::try_from(span.byte_offset()?).ok()?;
                let end = start + usize::try_from(span.byte_len()?).ok()?;
                source.text.get(start..end).map(str::to_owned)
            }
            Shape::List(_) => None,
        }
    }

    pub(crate) fn items(&self) -> Option<&[Words]> {
        match &self.0.value {
            Shape::List(items) => Some(items),
            Shape::Text(_) | Shape::Literal => None,
        }
    }

    /// `None` unless this is a list that holds only words.
    pub(crate) fn flat_list(&self, source: &Source) -> Option<Vec<String>> {
        self.items()?.iter().map(|item| item.word(source)).collect()
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ShapeVisitor)
    }
}

struct ShapeVisitor;

macro_rules! literals {
    ($($method:ident($($value:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<Shape, E> {
            Ok(Shape::Literal)
        }
    )*};
}

impl<'de> Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a word or a list (quote a word that holds `: ` or starts with `{`)")
    }

    literals!(visit_unit(), visit_none(), visit_bool(bool));
    literals!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128), visit_f64(f64));

    fn visit_str<E>(self, text: &str) -> Result<Shape, E> {
        Ok(Shape::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Shape, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Shape::List)
    }
}
