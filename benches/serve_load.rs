//! Loads `megenginelite serve` with sentences of mixed lengths, for a model with BERT's inputs.
//!
//! ```text
//! cargo bench --bench serve_load -- ADDRESS MODEL CLIENTS SECONDS [PAUSE_MS]
//! ```
//!
//! Each client keeps one connection, and sends its next request once the last is answered and the pause is over.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::json;

const TOKENS: RangeInclusive<usize> = 6..=64;
const WARM_UP: Duration = Duration::from_secs(2);

fn request(model: &str, length: usize) -> Vec<u8> {
    let input = |name| json!({"name": name, "datatype": "INT64", "shape": [1, length], "parameters": {"binary_data_size": 8 * length}});
    let inputs = ["input_ids", "attention_mask", "token_type_ids"].map(input);
    let json = json!({"inputs": inputs, "parameters": {"binary_data_output": true}}).to_string();
    let ids = (0..length as i64).map(|position| 1000 + position * 37);
    let tensors: Vec<_> = ids.chain(vec![1; length]).chain(vec![0; length]).flat_map(i64::to_le_bytes).collect();
    let (json_length, total) = (json.len(), json.len() + tensors.len());
    let lengths = format!("Inference-Header-Content-Length: {json_length}\r\nContent-Length: {total}");
    let head = format!("POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n{json}");
    [head.into_bytes(), tensors].concat()
}

/// Returns the status.
fn read_response(connection: &mut impl BufRead, body: &mut Vec<u8>) -> Result<u16> {
    let mut lines = connection.lines();
    let status = lines.next().context("the server hung up")??.split(' ').nth(1).context("no status")?.parse()?;
    for line in lines {
        match line?.split_once(": ") {
            Some(("content-length", length)) => body.resize(length.parse()?, 0),
            Some(_) => {}
            None => break,
        }
    }
    connection.read_exact(body)?;
    Ok(status)
}

/// The time of each answer after the warm-up, or `None` for a 503.
fn client(
    address: &str,
    requests: &[Vec<u8>],
    seed: u64,
    timed: [Instant; 2],
    pause: Duration,
) -> Result<Vec<Option<Duration>>> {
    let mut connection = BufReader::new(TcpStream::connect(address)?);
    connection.get_ref().set_nodelay(true)?;
    let (mut random, mut body, mut times) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
    while Instant::now() < timed[1] {
        let start = Instant::now();
        connection.get_mut().write_all(&requests[random.usize(..requests.len())])?;
        let time = match read_response(&mut connection, &mut body)? {
            200 => Some(start.elapsed()),
            503 => None,
            status => bail!("status {status}: {}", String::from_utf8_lossy(&body)),
        };
        times.extend((start >= timed[0]).then_some(time));
        thread::sleep(pause);
    }
    Ok(times)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [address, model, clients, seconds, pause @ ..] = &arguments[..] else {
        println!("usage: serve_load ADDRESS MODEL CLIENTS SECONDS [PAUSE_MS]");
        return Ok(());
    };
    let (clients, seconds): (u64, f64) = (clients.parse()?, seconds.parse()?);
    let pause = Duration::from_millis(pause.first().map_or(Ok(0), |pause| pause.parse())?);
    let requests: Vec<_> = TOKENS.map(|length| request(model, length)).collect();
    let timed = [Duration::ZERO, Duration::from_secs_f64(seconds)].map(|time| Instant::now() + WARM_UP + time);
    let answers = thread::scope(|scope| {
        let requests = &requests;
        let threads: Vec<_> =
            (0..clients).map(|seed| scope.spawn(move || client(address, requests, seed, timed, pause))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a client does not panic")).collect::<Result<Vec<_>>>()
    })?
    .concat();
    let mut served: Vec<_> = answers.iter().flatten().collect();
    served.sort();
    let last = served.len().checked_sub(1).context("no request was served")?;
    let [p50, p99, worst] = [50, 99, 100].map(|percent| served[last * percent / 100].as_secs_f64() * 1e3);
    let [rate, refused] = [served.len(), answers.len() - served.len()].map(|count| count as f64 / seconds);
    println!(
        "{rate:.0} served and {refused:.0} refused a second; p50 {p50:.2} ms, p99 {p99:.2} ms, worst {worst:.2} ms"
    );
    Ok(())
}
