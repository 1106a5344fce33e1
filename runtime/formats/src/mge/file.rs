//! The two layouts of a `.mge` file, read into one list of operators.

use std::cell::Cell;
use std::collections::HashMap;

use crate::flatbuffer::{Field, Table, Vector};
use megenginelite_graph::{Error, Limits, Result, error};

/// The start of a dump with test cases. A count follows, then the model, then a graph of constants for each case.
pub const TEST_CARRIER: &[u8] = b"mgbtest0";
const TEST_HEADER_LEN: usize = 12;

/// The positions of an operator's fields, which the second version of the schema reordered.
struct OperatorFields {
    type_id: usize,
    name: usize,
    param: usize,
    inputs: usize,
    output_dtype: usize,
    tensors: usize,
}

const V1: OperatorFields = OperatorFields { type_id: 0, name: 12, param: 1, inputs: 3, output_dtype: 6, tensors: 7 };
const V2: OperatorFields = OperatorFields { type_id: 1, name: 2, param: 3, inputs: 7, output_dtype: 10, tensors: 11 };

/// A graph as stored. Values are numbered by counting each operator's outputs in turn.
pub(super) struct File<'a> {
    pub operators: Vec<Operator<'a>>,
    pub outputs: Vec<Output<'a>>,
    /// Where the next graph starts, if there is one.
    end: u64,
}

/// An output's value, and its name where that is not the value's own.
pub(super) type Output<'a> = (usize, Option<&'a [u8]>);

pub(super) struct Operator<'a> {
    pub type_id: u64,
    /// Empty in the first version.
    pub type_name: &'a [u8],
    pub name: &'a [u8],
    /// Which table of the parameter union `param` is.
    pub param_tag: u8,
    pub param: Table<'a>,
    pub inputs: Vec<usize>,
    /// One name for each output. Empty if the file keeps no names.
    pub output_names: Vec<&'a [u8]>,
    /// The number of outputs, if the file says.
    pub output_count: Option<usize>,
    pub output_dtype: Option<Table<'a>>,
    pub tensors: Vec<StoredTensor<'a>>,
}

pub(super) struct StoredTensor<'a> {
    pub name: &'a [u8],
    pub shape: Vec<usize>,
    pub dtype: Table<'a>,
    pub data: &'a [u8],
}

pub(crate) fn is_mge(bytes: &[u8]) -> bool {
    [b"MGBC".as_slice(), b"MGBS", TEST_CARRIER].iter().any(|magic| bytes.starts_with(magic)) || is_v2(bytes)
}

fn is_v2(bytes: &[u8]) -> bool {
    bytes.get(8..12) == Some(b"mgv2")
}

fn cut_off(needed: u64, bytes: &[u8]) -> Error {
    error!(InvalidModel, "the file is cut off: it has {} bytes, and needs at least {needed}", bytes.len())
}

/// The `len` bytes at `at`, whose absence means a file that ends too soon.
fn section(bytes: &[u8], at: u64, len: u64) -> Result<&[u8]> {
    let end = at.saturating_add(len);
    if end > bytes.len() as u64 {
        return Err(cut_off(end, bytes));
    }
    Ok(&bytes[at as usize..end as usize])
}

fn size_prefixed(bytes: &[u8], at: u64) -> Result<&[u8]> {
    let len = u32::read(section(bytes, at, 4)?, 0)?;
    section(bytes, at + 4, len.into())
}

/// Tables can share their contents, so a small file could describe a huge graph. This holds what is read out of a
/// file to a multiple of its size.
struct Budget(Cell<usize>);

impl Budget {
    fn of(file: &[u8]) -> Self {
        Self(Cell::new(file.len().saturating_mul(2)))
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.0.get().checked_sub(bytes);
        self.0.set(left.ok_or_else(|| error!(InvalidModel, "the file is damaged: it describes more than it holds"))?);
        Ok(())
    }

    fn list<'a, T: Field<'a>>(&self, table: Table<'a>, id: usize) -> Result<Vec<T>> {
        let vector: Vector<T> = table.field(id)?;
        self.spend(vector.len() * T::SIZE)?;
        vector.iter().collect()
    }

    fn numbers(&self, table: Table, id: usize) -> Result<Vec<usize>> {
        Ok(self.list::<u32>(table, id)?.into_iter().map(|number| number as usize).collect())
    }

    /// What both versions store alike.
    fn operator<'a>(&self, table: Table<'a>, fields: &OperatorFields) -> Result<Operator<'a>> {
        self.spend(16)?;
        Ok(Operator {
            type_id: table.field(fields.type_id)?,
            type_name: &[],
            name: table.field(fields.name)?,
            param_tag: table.field(fields.param)?,
            param: table.field(fields.param + 1)?,
            inputs: self.numbers(table, fields.inputs)?,
            output_names: Vec::new(),
            output_count: None,
            output_dtype: table.get(fields.output_dtype)?,
            tensors: Vec::new(),
        })
    }

    fn tensor<'a>(&self, table: Table<'a>, data: &'a [u8]) -> Result<StoredTensor<'a>> {
        let name: &[u8] = table.field(0)?;
        self.spend(16 + name.len() + data.len())?;
        Ok(StoredTensor { name, shape: self.numbers(table, 1)?, dtype: table.field(3)?, data })
    }
}

impl<'a> File<'a> {
    /// Reads the first graph. Whatever follows it, such as test cases, is ignored.
    pub fn read(bytes: &'a [u8], limits: &Limits) -> Result<Self> {
        let start = if bytes.starts_with(TEST_CARRIER) { TEST_HEADER_LEN as u64 } else { 0 };
        Self::read_at(bytes, start, limits, &Budget::of(bytes))
    }

    /// Reads the graphs that hold the test cases, if there are any.
    pub fn read_test_cases(bytes: &'a [u8], limits: &Limits) -> Result<Vec<Self>> {
        if !bytes.starts_with(TEST_CARRIER) {
            return Ok(Vec::new());
        }
        let count = u32::read(section(bytes, TEST_CARRIER.len() as u64, 4)?, 0)?;
        let (budget, mut start) = (Budget::of(bytes), Self::read(bytes, limits)?.end);
        (0..count).map(|_| Self::read_at(bytes, start, limits, &budget).inspect(|graph| start = graph.end)).collect()
    }

    fn read_at(bytes: &'a [u8], start: u64, limits: &Limits, budget: &Budget) -> Result<Self> {
        let head = section(bytes, start, 12)?;
        let file = match &head[..4] {
            b"MGBC" => Self::read_v1(bytes, start + 16, budget),
            b"MGBS" => Self::read_v1(bytes, start + 8, budget),
            _ if is_v2(head) => Self::read_v2(bytes, start, budget),
            _ => Err(error!(InvalidModel, "the file has a header for test cases, but not the graphs that it promises")),
        }?;
        limits.check_nodes(file.operators.len())?;
        for (_, name) in &file.outputs {
            budget.spend(name.map_or(0, <[u8]>::len))?;
        }
        Ok(file)
    }

    /// At `at`: the length of all tensor data, that data in the operators' order, then the graph.
    fn read_v1(bytes: &'a [u8], at: u64, budget: &Budget) -> Result<Self> {
        let data_len = u64::read(section(bytes, at, 8)?, 0)?;
        let mut data = section(bytes, at + 8, data_len)?;
        let buffer = size_prefixed(bytes, at + 8 + data_len)?;
        let graph = Table::root(buffer)?;
        let overrun = || error!(InvalidModel, "the file is damaged: its tensors need more data than it holds");
        let mut operators = Vec::new();
        for table in graph.field::<Vector<Table>>(3)?.iter() {
            let table = table?;
            let mut operator = budget.operator(table, &V1)?;
            operator.output_names = budget.list(table, 5)?;
            operator.output_count = Some(operator.output_names.len()).filter(|&count| count > 0);
            for tensor in table.field::<Vector<Table>>(V1.tensors)?.iter() {
                let tensor = tensor?;
                let (len, padding) = (tensor.field::<u32>(4)? as usize, tensor.field::<u32>(5)? as usize);
                let own = data.split_off(..len).and_then(|own| own.get(padding..)).ok_or_else(overrun)?;
                operator.tensors.push(budget.tensor(tensor, own)?);
            }
            operators.push(operator);
        }
        let outputs = budget.list::<[u8; 8]>(graph, 4)?;
        let outputs = outputs.iter().map(|pair| Ok((u32::read(pair, 0)? as usize, None))).collect::<Result<_>>()?;
        Ok(Self { operators, outputs, end: at + 12 + data_len + buffer.len() as u64 })
    }

    fn read_v2(bytes: &'a [u8], at: u64, budget: &Budget) -> Result<Self> {
        let buffer = size_prefixed(bytes, at)?;
        let model = Table::root(buffer)?;
        let values: Vector<Table> = model.field(3)?;
        let mut operators = Vec::new();
        for table in model.field::<Vector<Table>>(2)?.iter() {
            let table = table?;
            let mut operator = budget.operator(table, &V2)?;
            operator.type_name = table.field(0)?;
            let outputs = budget.numbers(table, 8)?;
            operator.output_count = Some(outputs.len()).filter(|&count| count > 0);
            for id in outputs {
                operator.output_names.extend(values.get(id)?.map(|value| value.field::<&[u8]>(0)).transpose()?);
            }
            for tensor in table.field::<Vector<Table>>(V2.tensors)?.iter() {
                let tensor = tensor?;
                operator.tensors.push(budget.tensor(tensor, tensor.field(6)?)?);
            }
            operators.push(operator);
        }
        Ok(Self { operators, outputs: Self::outputs_v2(model, budget)?, end: at + 4 + buffer.len() as u64 })
    }

    /// Aliases, where there are any, replace the list of outputs. They give one value several names.
    fn outputs_v2(model: Table<'a>, budget: &Budget) -> Result<Vec<Output<'a>>> {
        let mut outputs = Vec::new();
        let mut by_original_id = HashMap::new();
        for output in budget.list::<Table>(model, 4)? {
            let value = output.field::<u32>(0)? as usize;
            outputs.push((value, None));
            by_original_id.insert(output.field::<u32>(1)?, value);
        }
        let aliases = budget.list::<Table>(model, 5)?;
        if aliases.is_empty() {
            return Ok(outputs);
        }
        let resolve = |alias: Table<'a>| match by_original_id.get(&alias.field::<u32>(0)?) {
            Some(&value) => Ok((value, Some(alias.field(1)?))),
            None => Err(error!(InvalidModel, "the file is damaged: an output's alias refers to no output")),
        };
        aliases.into_iter().map(resolve).collect()
    }
}
