//! Collects all that a model needs and we lack, so that one refusal names it all.

use std::collections::BTreeMap;

use megenginelite_graph::{Result, bail};

use crate::quoted;

/// More kinds than this mean a damaged file rather than a list to act on.
const SHOWN: usize = 40;

/// For each thing that is missing: the first node that needs it, and how many do.
#[derive(Default)]
pub(crate) struct Missing(BTreeMap<String, (String, usize)>);

impl Missing {
    /// `what` is an operator, or one with the option that we lack.
    pub fn add(&mut self, what: String, node: &str) {
        self.0.entry(what).or_insert_with(|| (quoted(node), 0)).1 += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails with the whole list, if there is one.
    pub fn check(&self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let entry = |(what, (node, count)): (&String, &(String, usize))| match count {
            1 => format!("{what} (node {node})"),
            _ => format!("{what} (node {node} and {} more)", count - 1),
        };
        let mut entries: Vec<_> = self.0.iter().take(SHOWN).map(entry).collect();
        if self.0.len() > SHOWN {
            entries.push(format!("and {} more", self.0.len() - SHOWN));
        }
        bail!(Unsupported, "the model needs what is not supported: {}", entries.join("; "))
    }
}
