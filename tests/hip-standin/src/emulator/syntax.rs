//! The text of one instruction: a name, operands, and modifiers.

use super::Result;
use super::wave::{ACCUMULATORS, EXEC, M0, TEMPORARIES, VCC};

/// Where an operand's bits are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Scalar(usize),
    Vector(usize),
    /// One of the constants that take no room, or a literal's 32 bits.
    Integer(i64),
    Literal(u32),
    Float(f64),
    /// The scalar condition code.
    Condition,
    LaneNumber,
    /// `off` or `null`: reads as 0, and ignores writes.
    Nowhere,
}

/// Some of a register's bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Field {
    pub shift: u32,
    pub bits: u32,
}

impl Field {
    pub fn half(upper: bool) -> Self {
        Self { shift: 16 * u32::from(upper), bits: 16 }
    }

    /// Reads an SDWA selector.
    pub fn named(name: &str) -> Option<Self> {
        let (unit, index) = name.split_once('_')?;
        let bits = if unit == "BYTE" { 8 } else { 16 };
        Some(Self { shift: bits * index.parse::<u32>().ok()?, bits })
    }

    pub fn mask(self) -> u32 {
        (u32::MAX >> (32 - self.bits)) << self.shift
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub place: Place,
    /// How many registers it names.
    pub words: usize,
    pub field: Option<Field>,
    pub extends_sign: bool,
    pub absolute: bool,
    pub negated: bool,
}

impl Operand {
    pub const fn at(place: Place, words: usize) -> Self {
        Self { place, words, field: None, extends_sign: false, absolute: false, negated: false }
    }

    fn parse(text: &str) -> Option<Self> {
        let within = |before: &str, after: &str| Self::parse(text.strip_prefix(before)?.strip_suffix(after)?);
        let plain = |place, words| Some(Self::at(place, words));
        match text {
            "vcc" => plain(Place::Scalar(VCC), 2),
            "vcc_lo" => plain(Place::Scalar(VCC), 1),
            "vcc_hi" => plain(Place::Scalar(VCC + 1), 1),
            "exec" => plain(Place::Scalar(EXEC), 2),
            "exec_lo" => plain(Place::Scalar(EXEC), 1),
            "exec_hi" => plain(Place::Scalar(EXEC + 1), 1),
            "m0" => plain(Place::Scalar(M0), 1),
            "src_scc" => plain(Place::Condition, 1),
            "off" | "null" => plain(Place::Nowhere, 1),
            _ => number(text)
                .map(|place| Self::at(place, 1))
                .or_else(|| registers(text))
                .or_else(|| Some(Self { negated: true, ..within("-", "").or_else(|| within("neg(", ")"))? }))
                .or_else(|| Some(Self { absolute: true, ..within("|", "|")? }))
                .or_else(|| Some(Self { extends_sign: true, ..within("sext(", ")")? }))
                .or_else(|| Some(Self { field: Some(Field::half(false)), ..within("", ".l")? }))
                .or_else(|| Some(Self { field: Some(Field::half(true)), ..within("", ".h")? })),
        }
    }

    /// The number, if it is one.
    pub fn integer(&self) -> Result<i64> {
        match self.place {
            Place::Integer(value) => Ok(value),
            Place::Literal(bits) => Ok(bits.into()),
            Place::Nowhere => Ok(0),
            other => Err(format!("{other:?} is not a number")),
        }
    }
}

fn number(text: &str) -> Option<Place> {
    if let Some(digits) = text.strip_prefix("0x") {
        return u32::from_str_radix(digits, 16).ok().map(Place::Literal);
    }
    if let Some(digits) = text.strip_prefix("-0x") {
        return i64::from_str_radix(digits, 16).ok().map(|size| Place::Integer(-size));
    }
    let float = || text.parse().ok().filter(|_| text.contains('.')).map(Place::Float);
    text.parse().ok().map(Place::Integer).or_else(float)
}

/// Reads `v7` or `s[4:7]`.
fn registers(text: &str) -> Option<Operand> {
    let (file, numbers) = text.split_at(text.find(|letter: char| !letter.is_ascii_lowercase())?);
    let range = numbers.strip_prefix('[').and_then(|range| range.strip_suffix(']')?.split_once(':'));
    let (first, last) = range.unwrap_or((numbers, numbers));
    let (first, last) = (first.parse::<usize>().ok()?, last.parse::<usize>().ok()?);
    let place = match file {
        "s" => Place::Scalar(first),
        "ttmp" => Place::Scalar(TEMPORARIES + first),
        "v" => Place::Vector(first),
        "a" => Place::Vector(ACCUMULATORS + first),
        _ => return None,
    };
    Some(Operand::at(place, last + 1 - first))
}

pub struct Syntax<'a> {
    pub name: &'a str,
    pub operands: Vec<Operand>,
    /// Such as `offset:16`, `glc` and `vmcnt(0)`.
    modifiers: Vec<&'a str>,
}

impl<'a> Syntax<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut words = text.split_whitespace().map(|word| word.trim_end_matches(','));
        let (name, mut operands, mut modifiers) = (words.next().unwrap_or_default(), Vec::new(), Vec::new());
        for word in words {
            match Operand::parse(word) {
                Some(operand) => operands.push(operand),
                None => modifiers.push(word),
            }
        }
        Self { name, operands, modifiers }
    }

    pub fn operand(&self, index: usize) -> Result<Operand> {
        self.operands.get(index).copied().ok_or_else(|| format!("operand {index} is missing or unknown"))
    }

    /// What follows `key:`, or stands in `key(..)`; empty for a bare `key`.
    pub fn modifier(&self, key: &str) -> Option<&'a str> {
        let mut values = self.modifiers.iter().filter_map(|modifier| modifier.strip_prefix(key));
        values
            .find(|value| value.is_empty() || value.starts_with([':', '(']))
            .map(|it| it.trim_matches([':', '(', ')']))
    }

    pub fn number(&self, key: &str) -> Option<i64> {
        Operand::at(number(self.modifier(key)?)?, 1).integer().ok()
    }

    /// One bit of a list such as `op_sel:[0,1,0]`.
    pub fn bit(&self, key: &str, index: usize) -> Option<bool> {
        Some(self.modifier(key)?.trim_matches(['[', ']']).split(',').nth(index)? == "1")
    }

    /// Fails on any other modifier, so that none is ignored unknowingly.
    pub fn allow(&self, keys: &str) -> Result {
        let is_known = |word: &str| keys.split(' ').any(|key| word.split([':', '(']).next() == Some(key));
        self.modifiers.iter().find(|word| !is_known(word)).map_or(Ok(()), |word| Err(format!("{word} is unknown")))
    }
}
