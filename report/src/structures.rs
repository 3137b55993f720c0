//! The layouts of the structures whose fields have rows.

use std::collections::{BTreeMap, BTreeSet};

use hmtt_annotate::{Catalogue, Field};
use hmtt_protocol::event::Member;
use serde_json::{Value, json};

/// Of a structure with more, only those with traffic are listed.
const MOST_MEMBERS: usize = 48;

/// By the number of the type.
pub fn of<'a>(
    fields: impl Iterator<Item = &'a Field>,
    catalogue: &Catalogue,
    clip: &dyn Fn(&str) -> String,
) -> Value {
    let mut busy = BTreeMap::<_, BTreeSet<usize>>::new();
    fields.for_each(|field| _ = busy.entry(field.structure).or_default().insert(field.member));
    let structure = |(index, busy): (u32, BTreeSet<usize>)| {
        let (name, size, members) = catalogue.structure(index);
        let member = |(number, Member { name, offset, size, of }): (usize, &Member)| {
            // A base class goes by its type.
            let name = if name.is_empty() { catalogue.structure(*of).0 } else { name };
            json!({"number": number, "name": clip(name), "offset": offset, "size": size})
        };
        let listed = members
            .iter()
            .enumerate()
            .filter(|(number, _)| members.len() <= MOST_MEMBERS || busy.contains(number));
        (
            index.to_string(),
            json!({"name": clip(name), "size": size, "members": Value::from_iter(listed.map(member))}),
        )
    };
    busy.into_iter().map(structure).collect()
}
