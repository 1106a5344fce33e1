//! What back ends have made of constants, held once however many of a model's plans use it.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

/// Weights of type `T`, by their [constant's key](crate::Constant::key) and their `Form`. It keeps none alive: each
/// goes with the last plan that reads it.
pub struct WeightCache<Form, T>(FxHashMap<u128, Vec<(Form, Weak<T>)>>);

impl<Form, T> Default for WeightCache<Form, T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Form, T> WeightCache<Form, T> {
    /// Each form in which the constant is held.
    pub fn get(&self, key: u128) -> impl Iterator<Item = (&Form, Arc<T>)> {
        self.0.get(&key).into_iter().flatten().filter_map(|(form, weights)| Some((form, weights.upgrade()?)))
    }

    /// Also forgets the weights that have gone.
    pub fn add(&mut self, new: impl IntoIterator<Item = (u128, Form, Arc<T>)>) {
        self.0.retain(|_, forms| {
            forms.retain(|(_, weights)| weights.strong_count() > 0);
            !forms.is_empty()
        });
        for (key, form, weights) in new {
            self.0.entry(key).or_default().push((form, Arc::downgrade(&weights)));
        }
    }
}
