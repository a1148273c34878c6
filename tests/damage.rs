//! For fuzzing: damage to lines of JSON that leaves them JSON, and so gets past their outer parser.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// `PROPTEST_CASES` sets how many there are.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

#[derive(Debug, Clone)]
pub(crate) struct Damage {
    place: Index,
    harm: Harm,
}

#[derive(Debug, Clone)]
enum Harm {
    Becomes(Value),
    /// With another value of its type from the same lines.
    Confused(Index),
    /// Of the text or the list, only a start is left.
    Cut(Index),
    Doubled,
}

pub(crate) fn damages() -> impl Strategy<Value = Vec<Damage>> {
    let extremes = json!([null, 0, -1, u32::MAX, i64::MAX, u64::MAX, 1e300, "", "é判\0", [], {}]);
    let harm = prop_oneof![
        select(extremes.as_array().unwrap().clone()).prop_map(Harm::Becomes),
        any::<Index>().prop_map(Harm::Confused),
        any::<Index>().prop_map(Harm::Cut),
        Just(Harm::Doubled),
    ];
    let damage = (any::<Index>(), harm).prop_map(|(place, harm)| Damage { place, harm });
    proptest::collection::vec(damage, 1..4)
}

pub(crate) fn damaged(lines: &str, damages: &[Damage]) -> String {
    let mut all: Value = lines.lines().flat_map(serde_json::from_str::<Value>).collect();
    for Damage { place, harm } in damages {
        let mut places = Vec::new();
        collect(&all, "", &mut places);
        if places.is_empty() {
            break;
        }
        let &(ref pointer, old) = place.get(&places);
        let new = match (harm, old) {
            (Harm::Becomes(value), _) => value.clone(),
            (Harm::Confused(other), _) => {
                let kind = std::mem::discriminant::<Value>;
                let alike: Vec<_> = places.iter().filter(|(_, it)| kind(it) == kind(old)).collect();
                other.get(&alike).1.clone()
            }
            (Harm::Cut(at), Value::String(text)) => {
                text[..text.floor_char_boundary(at.index(text.len() + 1))].into()
            }
            (Harm::Cut(at), Value::Array(items)) => items[..at.index(items.len() + 1)].into(),
            (Harm::Doubled, Value::Array(items)) => [&items[..], items].concat().into(),
            (_, Value::Number(_)) => u64::MAX.into(),
            _ => continue,
        };
        let pointer = pointer.clone();
        *all.pointer_mut(&pointer).unwrap() = new;
    }
    all.as_array().unwrap().iter().map(|line| format!("{line}\n")).collect()
}

/// All that is inside `value`, each with its JSON pointer.
fn collect<'a>(value: &'a Value, pointer: &str, places: &mut Vec<(String, &'a Value)>) {
    let items = value.as_array().into_iter().flatten().enumerate();
    let fields = value.as_object().into_iter().flatten();
    let fields = fields.map(|(key, field)| (key.replace('~', "~0").replace('/', "~1"), field));
    for (step, inner) in items.map(|(n, item)| (n.to_string(), item)).chain(fields) {
        let pointer = format!("{pointer}/{step}");
        collect(inner, &pointer, places);
        places.push((pointer, inner));
    }
}
