//! Arithmetic instructions: where their operands come from, and where the results go.

use half::f16;

use super::Result;
use super::arithmetic::{self, Kind, Lanes, Operation};
use super::syntax::{Field, Operand, Place, Syntax};
use super::wave::{EXEC, MAX_LANES, VCC, Wave};
use crate::settings::Target;

/// One operation. A packed or dual instruction is two, and both read their sources before either writes.
pub struct Alu {
    operation: Operation,
    sources: Vec<Source>,
    destination: Operand,
    /// Whether the bits outside the destination's field stay, rather than becoming 0.
    preserves: bool,
    flags: Vec<Operand>,
    is_scalar: bool,
    /// For floats: what the result is multiplied by, and whether it is then held to `0..=1`.
    factor: f64,
    clamps: bool,
}

struct Source {
    operand: Operand,
    kind: Kind,
    /// Whether it is an f16 for an operation on f32.
    widens: bool,
    /// For a pair of f16: whether each of the two is read from the upper half.
    pair: Option<[bool; 2]>,
}

impl Alu {
    fn new(operation: Operation, destination: Operand, sources: &[Operand]) -> Result<Self> {
        if sources.len() != operation.sources.len() {
            return Err(format!("it should have {} sources", operation.sources.len()));
        }
        let source = |(&operand, &kind)| Source { operand, kind, widens: false, pair: None };
        let sources = sources.iter().zip(&operation.sources).map(source).collect();
        let flags = Vec::new();
        Ok(Self {
            operation,
            sources,
            destination,
            preserves: false,
            flags,
            is_scalar: false,
            factor: 1.0,
            clamps: false,
        })
    }
}

const NOWHERE: Operand = Operand::at(Place::Nowhere, 1);

/// Takes away what differs between generations and encodings, and not in meaning.
fn plain_name(name: &str) -> String {
    let spellings = ["_e32", "_e64", "_sdwa", "_nc", "_num", "_dual"];
    spellings.iter().fold(name.to_owned(), |name, spelling| name.replace(spelling, ""))[2..].to_owned()
}

pub fn decode_scalar(syntax: &Syntax) -> Result<Vec<Alu>> {
    syntax.allow("")?;
    let (mut name, mut operands) = (plain_name(syntax.name), syntax.operands.clone());
    // These have a 16-bit constant, and the destination as their other source.
    if let Some(stem) = ["mov", "add", "mul", "cmp"].into_iter().find(|stem| name.starts_with(&format!("{stem}k_"))) {
        let constant = syntax.operand(1)?.integer()?;
        operands[1].place = Place::Integer(if name.ends_with("u32") { constant } else { (constant as i16).into() });
        name = if stem == "mov" { "mov_b32".into() } else { name.replacen("k_", "_", 1) };
    }
    let saves_exec = name.contains("_saveexec");
    let operation = arithmetic::scalar(&name.replace("_saveexec", "")).ok_or("its name is unknown")?;
    let mut destination = if operation.result.is_some() { operands.remove(0) } else { NOWHERE };
    let mut parts = Vec::new();
    if saves_exec {
        let exec = Operand::at(Place::Scalar(EXEC), destination.words);
        let copy = arithmetic::scalar(if exec.words == 1 { "mov_b32" } else { "mov_b64" }).ok_or("no move")?;
        parts.push(Alu { is_scalar: true, ..Alu::new(copy, destination, &[exec])? });
        destination = exec;
    }
    if let Some(&missing) = operation.sources.get(operands.len()) {
        operands.push(if missing == Kind::Flag { Operand::at(Place::Condition, 1) } else { destination });
    }
    let flags = if operation.has_flag { vec![Operand::at(Place::Condition, 1)] } else { Vec::new() };
    parts.push(Alu { flags, is_scalar: true, ..Alu::new(operation, destination, &operands)? });
    Ok(parts)
}

pub fn decode_vector(syntax: &Syntax, target: &Target) -> Result<Vec<Alu>> {
    let mut name = plain_name(syntax.name);
    let mixes = name.contains("_mix");
    let mut modifiers = match mixes {
        true => "clamp op_sel op_sel_hi",
        false => "clamp mul div op_sel dst_sel dst_unused src0_sel src1_sel",
    };
    if name.starts_with("dot2") {
        return dot_of_pairs(&name, syntax, target).map(|alu| vec![alu]);
    }
    if name == "dot4_i32_iu8" {
        // Here `neg_lo` says which sides are signed.
        let sign = |side| if syntax.bit("neg_lo", side) == Some(true) { 'i' } else { 'u' };
        (name, modifiers) = (format!("dot4_i32_{}8_{}8", sign(0), sign(1)), "neg_lo");
    }
    if let Some(name) = name.strip_prefix("pk_") {
        return [false, true].into_iter().map(|upper| half_of_packed(name, syntax, upper)).collect();
    }
    syntax.allow(modifiers)?;
    let (is_reversed, sets_exec) = (name.starts_with("sub") && name.contains("rev"), name.starts_with("cmpx"));
    // gfx12's `v_s_` forms compute one value, for a scalar register.
    let is_scalar = name.starts_with("s_");
    let name = name.trim_start_matches("s_").replace("cmpx", "cmp").replace("subrev", "sub").replace("subbrev", "subb");
    let mut operation = arithmetic::vector(&name, target.flushes_f16()).ok_or("its name is unknown")?;
    let clamps = syntax.modifier("clamp").is_some();
    let is_float = matches!(operation.result, Some(Kind::F16 | Kind::F32 | Kind::F64));
    if clamps && !is_float {
        operation = arithmetic::saturating(&name).ok_or("clamp is unknown")?;
    }

    let mask = |register| Operand::at(Place::Scalar(register), target.wave() / 32);
    let mut operands = syntax.operands.clone();
    let mut destination = if operation.result.is_some() { operands.remove(0) } else { NOWHERE };
    let names_flag = operation.has_flag && !(sets_exec && target.generation >= 10);
    let flags = names_flag.then(|| operands.remove(0)).into_iter().chain(sets_exec.then(|| mask(EXEC))).collect();
    let written = operands.len();
    match operation.sources.get(written) {
        Some(Kind::Flag) => operands.push(mask(VCC)),
        Some(_) if name.starts_with("mbcnt") => operands.push(Operand::at(Place::LaneNumber, 1)),
        Some(_) => operands.push(destination),
        None => {}
    }

    for (index, operand) in operands.iter_mut().enumerate().take(written) {
        let selected = syntax.modifier(&format!("src{index}_sel")).and_then(Field::named);
        let upper = (syntax.bit("op_sel", index) == Some(true)).then_some(Field::half(true));
        operand.field = operand.field.or(selected).or(upper);
    }
    if is_reversed {
        operands.swap(0, 1);
    }
    // Up to gfx9, only the newer 16-bit instructions leave the other half of the register alone.
    let is_newer = mixes || ["mad_u16", "mad_i16", "fma_f16", "div_fixup_f16", "add_i16", "sub_i16"].contains(&&*name);
    let mut preserves = target.generation >= 10 || is_newer || name.contains("3_");
    if matches!(operation.result, Some(Kind::Bits16 | Kind::F16)) {
        let upper = name.contains("mixhi") || syntax.bit("op_sel", written) == Some(true);
        destination.field = destination.field.or(Some(Field::half(upper)));
    }
    if let Some(selector) = syntax.modifier("dst_sel") {
        destination.field = Field::named(selector);
        preserves = match syntax.modifier("dst_unused") {
            Some("UNUSED_SEXT") => return Err("UNUSED_SEXT is unknown".into()),
            unused => unused == Some("UNUSED_PRESERVE"),
        };
    }
    let factor = syntax.number("mul").unwrap_or(1) as f64 / syntax.number("div").unwrap_or(1) as f64;
    let clamps = clamps && is_float;
    let mut alu = Alu { preserves, flags, is_scalar, factor, clamps, ..Alu::new(operation, destination, &operands)? };
    for (index, source) in alu.sources.iter_mut().enumerate() {
        if mixes && syntax.bit("op_sel_hi", index) == Some(true) {
            (source.kind, source.widens) = (Kind::F16, true);
        }
    }
    Ok(vec![alu])
}

fn dot_of_pairs(name: &str, syntax: &Syntax, target: &Target) -> Result<Alu> {
    // The short forms add to their destination. They cannot choose halves, nor can any from gfx11 on.
    let chooses = syntax.operands.len() == 4 && target.generation < 11;
    syntax.allow(if chooses { "op_sel op_sel_hi" } else { "" })?;
    let (destination, pairs) = (syntax.operand(0)?, [syntax.operand(1)?, syntax.operand(2)?]);
    if !chooses && pairs.iter().any(|pair| matches!(pair.place, Place::Float(_))) {
        return Err("the upper half of its constant is unknown".into());
    }
    let operation = arithmetic::vector(name, target.flushes_f16()).ok_or("its name is unknown")?;
    let mut alu = Alu::new(operation, destination, &[pairs[0], pairs[1], syntax.operand(3).unwrap_or(destination)])?;
    for (index, source) in alu.sources[..2].iter_mut().enumerate() {
        let halves = [syntax.bit("op_sel", index).unwrap_or(false), syntax.bit("op_sel_hi", index).unwrap_or(true)];
        (source.kind, source.pair) = (Kind::F16, Some(halves));
    }
    Ok(alu)
}

fn half_of_packed(name: &str, syntax: &Syntax, upper: bool) -> Result<Alu> {
    syntax.allow("op_sel op_sel_hi neg_lo neg_hi")?;
    let half = |mut operand: Operand, upper: bool| {
        match &mut operand.place {
            _ if !name.ends_with("32") => operand.field = Some(Field::half(upper)),
            Place::Scalar(register) | Place::Vector(register) => *register += usize::from(upper),
            constant if upper => *constant = Place::Integer(0),
            _ => {}
        }
        Operand { words: 1, ..operand }
    };
    let (selection, negation) = if upper { ("op_sel_hi", "neg_hi") } else { ("op_sel", "neg_lo") };
    let source = |index: usize| {
        let operand = half(syntax.operand(index + 1)?, syntax.bit(selection, index).unwrap_or(upper));
        Ok(Operand { negated: syntax.bit(negation, index) == Some(true), ..operand })
    };
    let sources = if name == "mov_b32" {
        // Each half of the result comes from a source of its own.
        let index = usize::from(upper);
        vec![half(syntax.operand(index + 1)?, syntax.bit("op_sel", index) == Some(true))]
    } else {
        (0..syntax.operands.len() - 1).map(source).collect::<Result<_>>()?
    };
    let operation = arithmetic::vector(name, false).ok_or("its name is unknown")?;
    Ok(Alu { preserves: true, ..Alu::new(operation, half(syntax.operand(0)?, upper), &sources)? })
}

/// Room for the lanes of sources and results, kept between instructions.
pub struct Workspace {
    sources: [Lanes; 3],
    results: [Lanes; 2],
}

impl Workspace {
    pub fn new() -> Self {
        Self { sources: [[0; MAX_LANES]; 3], results: [[0; MAX_LANES]; 2] }
    }

    pub fn execute(&mut self, parts: &[Alu], wave: &mut Wave) -> Result {
        let mut flags = [0; 2];
        for ((alu, results), flags) in parts.iter().zip(&mut self.results).zip(&mut flags) {
            let lanes = if alu.is_scalar { 1 } else { wave.lanes };
            for (source, values) in alu.sources.iter().zip(&mut self.sources) {
                wave.check_ready(&source.operand)?;
                source.read(wave, &mut values[..lanes]);
            }
            *flags = (alu.operation.apply)(&self.sources, &mut results[..lanes]);
            if alu.clamps || alu.factor != 1.0 {
                results[..lanes].iter_mut().for_each(|bits| *bits = alu.adjust(*bits));
            }
        }
        for ((alu, results), flags) in parts.iter().zip(&self.results).zip(flags) {
            wave.check_ready(&alu.destination)?;
            alu.write(wave, results, flags);
        }
        Ok(())
    }
}

fn float_bits(value: f64, kind: Kind) -> u64 {
    match kind {
        Kind::F16 | Kind::Bits16 => f16::from_f64(value).to_bits().into(),
        Kind::F64 | Kind::Bits64 => value.to_bits(),
        _ => (value as f32).to_bits().into(),
    }
}

impl Source {
    fn read(&self, wave: &Wave, values: &mut [u64]) {
        let Self { operand, kind, widens, pair } = *self;
        let uniform = match operand.place {
            Place::Vector(register) => {
                values.iter_mut().zip(&wave.vectors[register]).for_each(|(value, &low)| *value = low.into());
                if operand.words > 1 {
                    let highs = &wave.vectors[register + 1];
                    values.iter_mut().zip(highs).for_each(|(value, &high)| *value |= u64::from(high) << 32);
                }
                None
            }
            Place::LaneNumber => {
                values.iter_mut().zip(0..).for_each(|(value, lane)| *value = lane);
                None
            }
            Place::Scalar(register) => Some(wave.scalar(register, operand.words)),
            Place::Integer(value) => Some(value as u64),
            Place::Literal(bits) => Some(u64::from(bits) << if kind == Kind::F64 { 32 } else { 0 }),
            Place::Float(value) => Some(float_bits(value, kind)),
            Place::Condition => Some(wave.condition.into()),
            Place::Nowhere => Some(0),
        };
        match uniform {
            Some(mask) if kind == Kind::Flag => values.iter_mut().zip(0..).for_each(|(bit, at)| *bit = mask >> at & 1),
            Some(value) => values.fill(value),
            None => {}
        }
        let mut change = |change: &dyn Fn(u64) -> u64| values.iter_mut().for_each(|value| *value = change(*value));
        if let Some(Field { shift, bits }) = operand.field {
            let raise = |value: u64| value << (64 - bits - shift);
            match operand.extends_sign {
                true => change(&|value| (raise(value) as i64 >> (64 - bits)) as u64),
                false => change(&|value| raise(value) >> (64 - bits)),
            }
        }
        if let Some(halves) = pair.filter(|&halves| halves != [false, true]) {
            let [first, second] = halves.map(|upper| Field::half(upper).shift);
            change(&|value| value >> first & 0xffff | (value >> second & 0xffff) << 16);
        }
        if operand.absolute || operand.negated {
            let sign = float_bits(-0.0, kind);
            let (cleared, flipped) = (sign * u64::from(operand.absolute), sign * u64::from(operand.negated));
            change(&|value| value & !cleared ^ flipped);
        }
        if widens {
            change(&|value| f16::from_bits(value as u16).to_f32().to_bits().into());
        }
    }
}

impl Alu {
    fn adjust(&self, bits: u64) -> u64 {
        let kind = self.operation.result.unwrap_or(Kind::F32);
        let value = self.factor
            * match kind {
                Kind::F16 => f16::from_bits(bits as u16).into(),
                Kind::F64 => f64::from_bits(bits),
                _ => f32::from_bits(bits as u32).into(),
            };
        float_bits(
            if !self.clamps {
                value
            } else if value.is_nan() {
                0.0
            } else {
                value.clamp(0.0, 1.0)
            },
            kind,
        )
    }

    fn write(&self, wave: &mut Wave, results: &Lanes, flags: u64) {
        let active = wave.mask(EXEC);
        match self.destination.place {
            Place::Scalar(register) => wave.set_scalar(register, self.destination.words, results[0]),
            Place::Vector(first) => {
                let field = self.destination.field.unwrap_or(Field { shift: 0, bits: 32 });
                let (written, kept) = (field.mask(), if self.preserves { !field.mask() } else { 0 });
                for (word, register) in wave.vectors[first..][..self.destination.words].iter_mut().enumerate() {
                    for (lane, (old, result)) in register[..wave.lanes].iter_mut().zip(results).enumerate() {
                        if active >> lane & 1 == 1 {
                            *old = *old & kept | ((result >> (32 * word)) as u32) << field.shift & written;
                        }
                    }
                }
            }
            _ => {}
        }
        for flag in &self.flags {
            match flag.place {
                Place::Condition => wave.condition = flags != 0,
                Place::Scalar(register) => wave.set_scalar(register, flag.words, flags & active),
                _ => {}
            }
        }
    }
}
