//! Lends networks or tensors to threads and tasks, one each at a time.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::sync::Arc;

use async_channel::{Receiver, Sender};
use futures_core::Stream;

use crate::{Error, Network, Result, Tensor};

/// Networks that take turns serving callers. Made by [`NetworkBuilder::load_pool`](crate::NetworkBuilder::load_pool).
///
/// A network comes back with its inputs, outputs and state [cleared](Network::clear), so no caller sees another's data.
///
/// ```
/// use megenginelite::{Device, Network, Tensor};
///
/// let pool = Network::builder().load_pool("tests/models/linear.mge", [Device::Auto; 2])?;
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| {
///             let mut network = pool.get();
///             network.set_input("x", &Tensor::from_vec([1, 2], vec![1.0f32, 2.0]).unwrap()).unwrap();
///             network.run().unwrap();
///         });
///     }
/// });
/// assert_eq!(pool.available(), 2);
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub type NetworkPool = Pool<Network>;

/// Tensors that are allocated once and reused, which matters most for pinned and device memory. See [`Pool`].
pub type TensorPool<T> = Pool<Tensor<T>>;

/// A fixed set of values, each lent to one caller at a time. Clones share the set.
///
/// ```
/// use megenginelite::{Tensor, TensorPool};
///
/// let pool = TensorPool::new([Tensor::<f32>::zeros([1, 2])?])?;
/// let tensor = pool.get();
/// assert!(pool.try_get().is_none());
/// drop(tensor);
/// assert_eq!(pool.available(), 1);
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub struct Pool<T>(Arc<Shared<T>>);

/// The idle values wait in a channel, oldest first, so that the load spreads over the devices.
struct Shared<T> {
    returns: Sender<T>,
    idle: Receiver<T>,
    capacity: usize,
}

const NEVER_CLOSED: &str = "a pool holds both ends of its channel";

impl<T: 'static> Pool<T> {
    /// Pools the values. There must be at least one.
    pub fn new(values: impl IntoIterator<Item = T>) -> Result<Self> {
        let values = Vec::from_iter(values);
        if values.is_empty() {
            return Err(Error::invalid("a pool needs at least one member"));
        }
        let (returns, idle) = async_channel::bounded(values.len());
        let pool = Self(Arc::new(Shared { returns, idle, capacity: values.len() }));
        values.into_iter().for_each(|value| pool.give_back(value));
        Ok(pool)
    }

    /// How many values there are in all.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// How many are not lent out now.
    pub fn available(&self) -> usize {
        self.0.idle.len()
    }

    /// Borrows a value, if one is free.
    pub fn try_get(&self) -> Option<Lease<T>> {
        self.0.idle.try_recv().ok().map(|value| self.lease(value))
    }

    /// Borrows a value, blocking the thread until one is free.
    pub fn get(&self) -> Lease<T> {
        self.lease(self.0.idle.recv_blocking().expect(NEVER_CLOSED))
    }

    /// Borrows a value when one is free, on any executor.
    pub async fn get_async(&self) -> Lease<T> {
        // A value wakes every stream but only one `recv`, which may have been forgotten, or no longer be polled.
        let mut stream = pin!(self.0.idle.clone());
        self.lease(poll_fn(|context| stream.as_mut().poll_next(context)).await.expect(NEVER_CLOSED))
    }

    fn lease(&self, value: T) -> Lease<T> {
        Lease { pool: self.clone(), value: Some(value) }
    }

    fn give_back(&self, value: T) {
        self.0.returns.try_send(value).expect("the channel has room for every value");
    }
}

impl<T> Clone for Pool<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: 'static> std::fmt::Debug for Pool<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool").field("capacity", &self.capacity()).field("available", &self.available()).finish()
    }
}

/// A value on loan from a [`Pool`]. It goes back when dropped.
///
/// ```
/// use megenginelite::{Lease, Tensor, TensorPool};
///
/// let pool = TensorPool::new([Tensor::<f32>::zeros([2])?])?;
/// let mut tensor: Lease<Tensor<f32>> = pool.get();
/// tensor.as_slice_mut()?.fill(1.0);
/// std::thread::spawn(move || drop(tensor));
/// assert_eq!(pool.get().as_slice()?, [1.0, 1.0]);
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Debug)]
pub struct Lease<T: 'static> {
    pool: Pool<T>,
    /// `None` only while being dropped.
    value: Option<T>,
}

impl<T> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("a lease holds its value until it is dropped")
    }
}

impl<T> DerefMut for Lease<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("a lease holds its value until it is dropped")
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        let Some(mut value) = self.value.take() else { return };
        if let Some(network) = (&mut value as &mut dyn std::any::Any).downcast_mut::<Network>() {
            network.clear();
        }
        self.pool.give_back(value);
    }
}
