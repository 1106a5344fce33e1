//! `bench --prompt --generate`: greedy decoding, with the cache as state.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use megenginelite::{DType, Dim, Dyn, DynTensor, Network, TensorRef};
use serde_json::json;

use crate::args::Bench;
use crate::array::{Array, Number};
use crate::dtypes;
use crate::inputs::{self, Missing};
use crate::profile::Profile;
use crate::session::{self, Session};
use crate::text::{say, say_json};

const USUAL_TOKENS: u32 = 128;
/// Enough to trace, compile and record both kinds of step. The timed run meets later lengths for the first time.
const WARM_UP_TOKENS: usize = 4;

pub fn bench(args: &Bench) -> Result<()> {
    let with_state = |builder: megenginelite::NetworkBuilder| builder.kv_cache().last_position_only("logits");
    let mut session = Session::open_with(&args.session, Missing::Placeholder, session::Files::default(), with_state)?;
    let (prompt, count) = (Prompt::new(&session, args)?, args.generate.unwrap_or(USUAL_TOKENS) as usize);
    let first = prompt.generate(&mut session.network, &session.inputs, count.min(WARM_UP_TOKENS))?.1[0];
    session.network.state()?.reset()?;
    let (tokens, mut times) = prompt.generate(&mut session.network, &session.inputs, count)?;
    let one_more =
        |network: &mut Network| prompt.generate(network, &session.inputs, count.min(WARM_UP_TOKENS)).map(drop);
    let profile = Profile::of_last_run(&session, &args.session, one_more)?;

    let milliseconds = |time: Duration| time.as_nanos() as f64 / 1e6;
    let [load, first, prefill] = [session.load_time, first, times.remove(0)].map(milliseconds);
    times.sort();
    let mean = milliseconds(times.iter().sum()) / times.len() as f64;
    let steps = times.last().map(|&slowest| [mean, milliseconds(times[times.len() / 2]), milliseconds(slowest)]);
    let (device, threads, length) = (session.network.device(), session.network.threads(), prompt.tokens[0].len());
    if args.session.json {
        let mut report = json!({
            "device": device.to_string(), "threads": threads, "prompt": length,
            "load_ms": load, "first_ms": first, "prefill_ms": prefill, "token_ms": steps.map(|times| times[0]),
            "token_median_ms": steps.map(|times| times[1]), "token_max_ms": steps.map(|times| times[2]),
            "tokens": if let [only] = &tokens[..] { json!(only) } else { json!(tokens) },
        });
        if let Some(profile) = profile {
            report["operators"] = profile.to_json();
        }
        return Ok(say_json(&report)?);
    }
    say(format!("device  {device}, CPU threads: {threads}"))?;
    say(format!("load    {load:.1} ms"))?;
    say(format!("first   {first:.1} ms"))?;
    say(format!("prefill {prefill:.3} ms for {length} tokens"))?;
    if let Some([mean, median, slowest]) = steps {
        say(format!("token   {mean:.3} ms (median {median:.3}, slowest {slowest:.3}, {} steps)", times.len()))?;
    }
    tokens.iter().try_for_each(|row| say(format!("tokens  {row:?}")))?;
    profile.map_or(Ok(()), |profile| profile.show())
}

/// A row for each entry of the batch.
type Rows = Vec<Vec<i64>>;

struct Prompt {
    tokens: Rows,
    /// 0 on padding.
    mask: Rows,
}

impl Prompt {
    fn new(Session { network, inputs, .. }: &Session, args: &Bench) -> Result<Self> {
        let given = inputs::read(network, &args.session)?;
        let rows = |name: &str| -> Result<Option<Rows>> {
            let position = network.inputs().iter().position(|input| input.name == name);
            let Some(position) = position.filter(|_| given.iter().any(|given| inputs::sets(given, name))) else {
                return Ok(None);
            };
            let array = Array::from_tensor(&inputs[position])?;
            let [1..=usize::MAX, length @ 1..=usize::MAX] = array.shape[..] else {
                bail!("{name} must be [batch, length], and not empty")
            };
            let numbers: Vec<_> = array.numbers().map(|number| number.real() as i64).collect();
            Ok(Some(numbers.chunks(length).map(<[_]>::to_vec).collect()))
        };
        ensure!(network.inputs().iter().any(|input| input.name == "input_ids"), "the model has no input \"input_ids\"");
        let logits = network.outputs().iter().find(|output| output.name == "logits").and_then(|it| it.dims.as_deref());
        let vocabulary =
            if let Some([.., Dim::Fixed(size @ 1..=usize::MAX)]) = logits { *size as i64 } else { i64::MAX };
        let made_up = (0..args.prompt.unwrap_or(USUAL_TOKENS)).map(|at| (300 + i64::from(at) * 7 % 1000) % vocabulary);
        let tokens = rows("input_ids")?.unwrap_or_else(|| vec![made_up.collect()]);
        let mask = rows("attention_mask")?.unwrap_or_else(|| tokens.iter().map(|row| vec![1; row.len()]).collect());
        ensure!(mask.iter().map(Vec::len).eq(tokens.iter().map(Vec::len)), "attention_mask is not shaped as input_ids");
        Ok(Self { tokens, mask })
    }

    /// The tokens, and the time for each. Inputs that decoding does not decide keep their value in `others`.
    fn generate(&self, network: &mut Network, others: &[DynTensor], count: usize) -> Result<(Rows, Vec<Duration>)> {
        let (mut next, mut mask, mut times) = (self.tokens.clone(), self.mask.clone(), Vec::new());
        let mut generated = vec![Vec::new(); next.len()];
        for step in 0..count {
            let start = Instant::now();
            let input = |info: &megenginelite::IoInfo| step_input(&info.name, info.dtype, &next, &mask, step);
            let own = network.inputs().iter().map(input).collect::<Result<Vec<_>>>()?;
            let inputs = own.iter().zip(others).map(|(own, other)| own.as_ref().unwrap_or(other)).enumerate();
            inputs.fold(network.bind(), |binding, (index, tensor)| binding.input(index, tensor)).run()?;
            let best = best_tokens(&network.output::<Dyn>("logits")?)?;
            ensure!(best.len() == next.len(), "the logits are not one row for each entry of the batch");
            next = best.iter().map(|&token| vec![token]).collect();
            generated.iter_mut().zip(best).for_each(|(row, token)| row.push(token));
            mask.iter_mut().for_each(|row| row.push(1));
            times.push(start.elapsed());
        }
        Ok((generated, times))
    }
}

/// The value of an input that has one of the usual names. `mask` covers the cache and the `next` tokens.
fn step_input(name: &str, dtype: Option<DType>, next: &Rows, mask: &Rows, step: usize) -> Result<Option<DynTensor>> {
    let (batch, new, total) = (next.len(), next[0].len(), mask[0].len());
    let positions = |row: &Vec<i64>| {
        let advance = |seen: &mut i64, &is_token: &i64| Some(std::mem::replace(seen, *seen + is_token));
        row[total - new..].iter().scan(row[..total - new].iter().sum(), advance).collect::<Vec<_>>()
    };
    let (shape, numbers) = match name {
        "input_ids" => (vec![batch, new], next.concat()),
        "attention_mask" => (vec![batch, total], mask.concat()),
        "position_ids" => (vec![batch, new], mask.iter().flat_map(positions).collect()),
        "cache_position" => (vec![new], (total - new..total).map(|at| at as i64).collect()),
        "use_cache_branch" => (vec![1], vec![(step > 0).into()]),
        _ => return Ok(None),
    };
    Ok(Some(match dtype.unwrap_or(DType::I64) {
        DType::I64 => megenginelite::Tensor::from_vec(shape, numbers)?.into_dyn(),
        other => {
            let numbers = numbers.into_iter().map(|number| Number::Integer(number.into()));
            Array::collect(dtypes::to_runtime(other)?, &shape, numbers)?.to_tensor()?
        }
    }))
}

/// The position of the first greatest number in each row.
fn best_tokens(logits: &TensorRef) -> Result<Vec<i64>> {
    let (width, bytes) = (logits.shape().last().copied().filter(|&width| width > 0), logits.as_bytes()?);
    let width = width.context("the logits are empty")?;
    // Floats are compared as integers of the same order, which the compiler vectorises.
    let half = |bytes: &[u8; 2]| i16::from_le_bytes(*bytes) ^ (i16::from_le_bytes(*bytes) >> 15 & i16::MAX);
    let single = |bytes: &[u8; 4]| i32::from_le_bytes(*bytes) ^ (i32::from_le_bytes(*bytes) >> 31 & i32::MAX);
    Ok(match logits.dtype() {
        DType::F16 | DType::BF16 => bytes.as_chunks().0.chunks(width).map(|row| first_greatest(row, half)).collect(),
        DType::F32 => bytes.as_chunks().0.chunks(width).map(|row| first_greatest(row, single)).collect(),
        other => bail!("the logits are {other}, not f32, f16 or bf16"),
    })
}

fn first_greatest<T, K: Ord + Copy + Default>(row: &[T], key: impl Fn(&T) -> K + Copy) -> i64 {
    const PART: usize = 512;
    let greatest = |part: &[T]| part.iter().map(key).fold(key(&part[0]), K::max);
    let parts = row.chunks(PART).enumerate().map(|(index, part)| (greatest(part), std::cmp::Reverse(index)));
    let (best, std::cmp::Reverse(part)) = parts.max().unwrap_or_default();
    (part * PART + row[part * PART..].iter().take_while(|&number| key(number) != best).count()) as i64
}
