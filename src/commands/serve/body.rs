//! Reads a request's body, within limits on its size, on its time, and on all bodies together.

use std::time::Duration;

use anyhow::Context;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::refusal::Refusal;

/// All the requests in the server may together be this many times as large as one may be, or else the minimum.
const BODIES_IN_BUDGET: usize = 8;
const LEAST_BUDGET_BYTES: usize = 256 << 20;

pub struct Limits {
    max_bytes: usize,
    timeout: Duration,
    /// A permit is a byte.
    budget: Semaphore,
}

impl Limits {
    pub fn new(max_bytes: usize, timeout: Duration) -> Self {
        Self { max_bytes, timeout, budget: Semaphore::new(LEAST_BUDGET_BYTES.max(BODIES_IN_BUDGET * max_bytes)) }
    }

    /// The bytes, and their share of the budget, which the request holds until it is answered.
    pub async fn read(&self, body: &mut Incoming) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {:?}", self.timeout));
        timeout(self.timeout, self.read_frames(body)).await.map_err(late)?
    }

    async fn read_frames(&self, body: &mut Incoming) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        let check_size = |size: u64| match size <= self.max_bytes as u64 {
            true => Ok(()),
            false => {
                Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {} bytes", self.max_bytes)))
            }
        };
        // Bytes are charged as they arrive, so that announcing a large body takes nothing from others.
        let charge = |size: usize| {
            let permit = self.budget.try_acquire_many(size as u32);
            permit.map_err(|_| Refusal::unavailable("the server holds too many bytes of other requests"))
        };
        check_size(body.size_hint().lower())?;
        let (mut bytes, mut share) = (Vec::new(), charge(0)?);
        while let Some(frame) = body.frame().await {
            if let Some(data) = frame.context("the body is cut off")?.data_ref() {
                check_size((bytes.len() + data.len()) as u64)?;
                share.merge(charge(data.len())?);
                bytes.extend_from_slice(data);
            }
        }
        Ok((bytes, share))
    }

    /// Most clients send a whole request before they read. Closing on them would lose the answer.
    pub fn discard(&self, mut body: Incoming) {
        if !body.is_end_stream() {
            tokio::spawn(timeout(self.timeout, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}
