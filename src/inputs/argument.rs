//! The forms of an `--input` argument: ours, and those of MegEngine's `load_and_run`.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::files::json::Literal;
use crate::files::{self, Data};
use crate::text::{self, quoted_list};

pub struct Given<'a> {
    /// The input that it names, if any.
    pub name: Option<String>,
    /// A path, unless it is the value itself.
    pub text: &'a Path,
    pub content: Content,
}

pub enum Content {
    Data(Data),
    /// `{1,3,224,224}`: any values of this shape.
    Shape(Vec<usize>),
}

/// Reads `[NAME=]VALUE`, `NAME:VALUE`, or several of them between semicolons. `names` are all that can be set.
pub fn read<'a>(names: &[&str], argument: &'a OsStr) -> Result<Vec<Given<'a>>> {
    let is_one_file = split_name(names, argument).1.exists();
    match argument.to_str().filter(|text| text.contains(';') && !is_one_file) {
        Some(list) => {
            let parts = list.split(';').map(str::trim).filter(|part| !part.is_empty());
            parts.map(|part| read_one(names, part.as_ref())).collect()
        }
        None => Ok(vec![read_one(names, argument)?]),
    }
}

/// A name and a path may each hold `=` or `:`, so the model's own names decide.
fn split_name<'a>(names: &[&str], argument: &'a OsStr) -> (Option<String>, &'a Path) {
    let whole = Path::new(argument);
    let value_after = |name: &&str| match argument.as_encoded_bytes().strip_prefix(name.as_bytes())? {
        [b'=', value @ ..] => Some((name.to_string(), value)),
        [b':', value @ ..] if !whole.exists() => Some((name.to_string(), value)),
        _ => None,
    };
    match names.iter().filter_map(value_after).min_by_key(|(_, value)| value.len()) {
        // SAFETY: the bytes are an `OsStr`'s, split just after UTF-8 text.
        Some((name, value)) => (Some(name), Path::new(unsafe { OsStr::from_encoded_bytes_unchecked(value) })),
        None => (None, whole),
    }
}

fn read_one<'a>(names: &[&str], argument: &'a OsStr) -> Result<Given<'a>> {
    let (name, text) = split_name(names, argument);
    let Some(words) = text.to_str().filter(|_| !text.exists()) else {
        return Ok(Given { name, text, content: Content::Data(files::read(text)?) });
    };
    if let (None, false, Some((unknown, _))) = (&name, text.is_absolute(), words.split_once(['=', ':'])) {
        bail!("the model has no input {unknown:?}; its inputs are {}", quoted_list(names));
    }
    let content = match inline(words.trim()).with_context(|| format!("cannot use {}", text::shorten(words, 60)))? {
        Some(content) => content,
        None => Content::Data(files::read(text)?),
    };
    Ok(Given { name, text, content })
}

/// `None` for what can only be meant as a path.
fn inline(text: &str) -> Result<Option<Content>> {
    if let Some(lengths) = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')) {
        let shape = lengths.split(',').map(|length| length.trim().parse()).collect::<Result<_, _>>();
        return Ok(Some(Content::Shape(shape.context("a shape is written {1,3,224,224}")?)));
    }
    // The outermost brackets may be left out.
    let value = match serde_json::from_str::<Value>(text).or_else(|_| serde_json::from_str(&format!("[{text}]"))) {
        Ok(value) if !text.is_empty() => value,
        Err(_) if text.starts_with('[') && text.ends_with(']') => bail!("a list is written [[1,2.5],[3,4]]"),
        _ => return Ok(None),
    };
    Ok(Some(Content::Data(Data::Literal(Literal::from_json(&value)?))))
}
