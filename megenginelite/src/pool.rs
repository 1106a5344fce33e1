//! Lends networks or tensors to threads and tasks, one each at a time.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use crate::{Error, Network, Result, Tensor, lock};

/// Networks that take turns serving callers. Made by [`NetworkBuilder::load_pool`](crate::NetworkBuilder::load_pool).
///
/// A network comes back with its inputs and outputs [cleared](Network::clear), so no caller sees another's data.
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

struct Shared<T> {
    state: Mutex<State<T>>,
    returned: Condvar,
    capacity: usize,
}

struct State<T> {
    /// Oldest first, so that the load spreads over the devices.
    idle: VecDeque<T>,
    /// Tasks in the order that they came, by ticket.
    waiting: VecDeque<(u64, Waker)>,
    next_ticket: u64,
}

impl<T: 'static> Pool<T> {
    /// Pools the values. There must be at least one.
    pub fn new(values: impl IntoIterator<Item = T>) -> Result<Self> {
        let idle: VecDeque<T> = values.into_iter().collect();
        if idle.is_empty() {
            return Err(Error::invalid("a pool needs at least one member"));
        }
        let capacity = idle.len();
        let state = Mutex::new(State { idle, waiting: VecDeque::new(), next_ticket: 0 });
        Ok(Self(Arc::new(Shared { state, returned: Condvar::new(), capacity })))
    }

    /// How many values there are in all.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// How many are not lent out now.
    pub fn available(&self) -> usize {
        lock(&self.0.state).idle.len()
    }

    /// Borrows a value, if one is free.
    pub fn try_get(&self) -> Option<Lease<T>> {
        let value = lock(&self.0.state).idle.pop_front();
        value.map(|value| self.lease(value))
    }

    /// Borrows a value, blocking the thread until one is free.
    pub fn get(&self) -> Lease<T> {
        let mut state = lock(&self.0.state);
        loop {
            if let Some(value) = state.idle.pop_front() {
                return self.lease(value);
            }
            state = self.0.returned.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Borrows a value when one is free, on any executor.
    pub async fn get_async(&self) -> Lease<T> {
        Waiter { pool: self, ticket: None }.await
    }

    fn lease(&self, value: T) -> Lease<T> {
        Lease { pool: self.clone(), value: Some(value) }
    }

    /// Wakes every task, not only the first: that one may have been forgotten, or no longer be polled.
    fn give_back(&self, value: T) {
        let mut state = lock(&self.0.state);
        state.idle.push_back(value);
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        self.0.returned.notify_one();
        waiting.into_iter().for_each(|(_, waker)| waker.wake());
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

struct Waiter<'a, T> {
    pool: &'a Pool<T>,
    ticket: Option<u64>,
}

impl<T> State<T> {
    fn leave_queue(&mut self, ticket: Option<u64>) -> Option<(u64, Waker)> {
        let place = self.waiting.binary_search_by_key(&ticket?, |entry| entry.0).ok()?;
        self.waiting.remove(place)
    }
}

impl<T: 'static> Future for Waiter<'_, T> {
    type Output = Lease<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Lease<T>> {
        let pool = self.pool;
        let _old_waker;
        let mut state = lock(&pool.0.state);
        _old_waker = state.leave_queue(self.ticket.take());
        if let Some(value) = state.idle.pop_front() {
            return Poll::Ready(pool.lease(value));
        }
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.waiting.push_back((ticket, context.waker().clone()));
        self.ticket = Some(ticket);
        Poll::Pending
    }
}

impl<T> Drop for Waiter<'_, T> {
    fn drop(&mut self) {
        let _waker = lock(&self.pool.0.state).leave_queue(self.ticket);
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
