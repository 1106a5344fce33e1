//! A thread that runs a device's requests, with one network for each model.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use megenginelite::{Device, Dyn, DynTensor, Memory, Network};

use super::batch::Member;
use super::queue::{Job, Queue};
use crate::session::bind;

pub fn spawn(queue: Arc<Queue>, mut networks: Vec<Network>) -> Result<()> {
    let worker = queue.add_worker(networks.iter().map(Network::canceller).collect::<Result<_, _>>()?);
    let work = move || {
        loop {
            let batch = queue.next_batch(worker);
            answer(&queue, &mut networks[batch[0].model], batch);
        }
    };
    thread::Builder::new().name("serve-worker".into()).spawn(work).context("cannot start a worker")?;
    Ok(())
}

/// A batch that fails is halved and run again, until each bad request has failed alone.
fn answer(queue: &Queue, network: &mut Network, mut jobs: Vec<Job>) {
    jobs.retain(|job| !job.reply.is_closed());
    let Some(first) = jobs.first() else { return };
    let (model, start) = (&queue.models[first.model], Instant::now());
    let members: Option<Vec<_>> = jobs.iter().map(member).collect();
    let results = match model.batching.as_ref().zip(members) {
        Some((batching, members)) if jobs.len() > 1 => batching.run(network, &members, queue.device != Device::Cpu),
        _ => run_alone(network, &first.inputs, &first.outputs).map(|outputs| vec![outputs]),
    };
    let labels = [&model.name, &queue.device.to_string()];
    queue.metrics.run_seconds.with_label_values(&labels).observe(start.elapsed().as_secs_f64());
    queue.metrics.batch_requests.with_label_values(&labels).observe(jobs.len() as f64);
    match results {
        Ok(results) => jobs.into_iter().zip(results).for_each(|(job, outputs)| _ = job.reply.send(Ok(outputs))),
        Err(error) if jobs.len() == 1 => _ = jobs.remove(0).reply.send(Err(error.into())),
        Err(_) => {
            let later = jobs.split_off(jobs.len() / 2);
            answer(queue, network, jobs);
            answer(queue, network, later);
        }
    }
}

fn member(job: &Job) -> Option<Member<'_>> {
    Some(Member { inputs: &job.inputs, extent: job.extent.as_ref()?, outputs: &job.outputs })
}

pub fn run_alone(network: &mut Network, inputs: &[DynTensor], outputs: &[usize]) -> Result<Vec<DynTensor>> {
    bind(network, inputs).run()?;
    outputs.iter().map(|&position| Ok(network.output::<Dyn>(position)?.to_memory(Memory::Host)?)).collect()
}
