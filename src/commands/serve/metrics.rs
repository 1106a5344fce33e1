//! What `/metrics` reports.

use anyhow::Result;
use prometheus::core::Collector;
use prometheus::{HistogramVec, IntCounterVec, IntGaugeVec, Registry, TextEncoder, exponential_buckets};
use prometheus::{histogram_opts, opts};

pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    pub requests: IntCounterVec,
    pub request_seconds: HistogramVec,
    pub cancelled: IntCounterVec,
    pub waiting: IntGaugeVec,
    pub run_seconds: HistogramVec,
    pub batch_requests: HistogramVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("megenginelite".into()), None)?;
        let counter = |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(opts!(name, help), labels)?);
        let histogram = |name, help, buckets, labels: &[&str]| {
            register(&registry, HistogramVec::new(histogram_opts!(name, help, buckets), labels)?)
        };
        let (seconds, sizes) = (exponential_buckets(1e-4, 2.0, 20)?, exponential_buckets(1.0, 2.0, 9)?);
        let waiting = IntGaugeVec::new(opts!("queued_requests", "Requests that wait for a device"), &["device"])?;
        Ok(Self {
            requests: counter("requests_total", "Inference requests that were answered", &["model", "status"])?,
            request_seconds: histogram(
                "request_seconds",
                "From a request's head to its result",
                seconds.clone(),
                &["model"],
            )?,
            cancelled: counter("cancelled_requests_total", "Requests whose client hung up", &["model"])?,
            waiting: register(&registry, waiting)?,
            run_seconds: histogram("run_seconds", "The time of each run", seconds, &["model", "device"])?,
            batch_requests: histogram("batch_requests", "The requests in each run", sizes, &["model", "device"])?,
            registry,
        })
    }

    pub fn text(&self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
