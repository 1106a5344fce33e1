//! `serve`: the Open Inference Protocol over HTTP. docs/serving.md is its manual.
//!
//! ```text
//! connection → routes → protocol → a device's queue → worker → batch → network
//! ```

mod batch;
mod body;
mod connections;
mod json_elements;
mod metrics;
mod models;
mod probe;
mod protocol;
mod queue;
mod refusal;
mod routes;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::signal;
use tokio::sync::Notify;

use crate::args::serve::Serve;
use crate::text::{note, say};
use routes::Server;

pub fn serve(args: Serve) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the server's threads")?;
    let outcome = runtime.block_on(run(args));
    // A model may still be loading.
    runtime.shutdown_background();
    outcome
}

async fn run(args: Serve) -> Result<()> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = (
        signal::unix::signal(signal::unix::SignalKind::terminate())?,
        signal::unix::signal(signal::unix::SignalKind::interrupt())?,
    );
    #[cfg(windows)]
    let (mut terminate, mut interrupt) = (signal::windows::ctrl_shutdown()?, signal::windows::ctrl_c()?);
    let mut stop_signal = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let timeout = Duration::from_secs(args.timeout.into());
    let server = Arc::new(Server::new(models::names(&args)?, body::Limits::new(args.max_body as usize, timeout))?);
    let listener = connections::listen(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = listener.local_addr()?;
    note(format!("listening on {address}"));
    let drain = Arc::new(Notify::new());
    let serving = tokio::spawn(connections::accept(listener, server.clone(), timeout, drain.clone()));

    let loader = server.clone();
    let loading = tokio::task::spawn_blocking(move || models::load(&args, &loader.names, &loader.metrics));
    tokio::select! {
        loaded = loading => server.become_ready(loaded??),
        () = stop_signal() => return Ok(()),
    }
    for name in &server.names {
        say(format!("serving http://{address}/v2/models/{name}"))?;
    }

    stop_signal().await;
    note("stopping, once the requests that have arrived are answered");
    drain.notify_one();
    tokio::select! {
        drained = serving => Ok(drained?),
        () = stop_signal() => bail!("stopped by a second signal, with requests unanswered"),
    }
}
