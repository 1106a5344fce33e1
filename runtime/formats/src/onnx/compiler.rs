//! Walks a model's graphs and functions, and writes them as one flat program.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use megenginelite_graph::program::{Action, Dim, Instruction, Port, Slot};
use megenginelite_graph::{DType, Error, ErrorKind, Program, Result, bail, ensure, error};

use super::element::{ElementType, Narrow};
use super::operators::{self, Operator};
use super::proto::{self, Attribute, Callee, Dimension, Function, Graph, Model, Name, Node, Opsets, ValueInfo};
use super::qdq::Dequantized;
use super::site::{Input, Site};
use super::tensor::{self, Stored};
use super::{optimised, order};
use crate::missing::Missing;
use crate::{ReadOptions, quoted};

/// Later versions may change what an operator means.
const NEWEST_OPSET: i64 = 29;

/// Before this version a file had to list every weight among its inputs.
const IR_WITH_DEFAULTS: i64 = 4;

/// The operators that shape the program rather than add an instruction to it.
pub const STRUCTURAL: [&str; 6] = ["Constant", "Identity", "If", "Loop", "Scan", "SequenceMap"];

/// The model's graph, or one call of a function.
struct Frame<'a> {
    /// `None` for the model's graph.
    function: Option<Rc<Function<'a>>>,
    /// The attributes that the call gives.
    attributes: HashMap<&'a str, Attribute<'a>>,
    /// The names of each graph that is open, outermost first.
    scopes: Vec<HashMap<Name<'a>, Slot>>,
}

pub struct Compiler<'a> {
    pub program: Program,
    pub options: &'a ReadOptions,
    /// A slot that nothing writes.
    pub absent: Slot,
    pub dequantized: HashMap<Slot, Dequantized>,
    /// The name and operator of the current node.
    origin: (Arc<str>, Arc<str>),
    opsets: Opsets<'a>,
    functions: HashMap<Callee<'a>, Rc<Function<'a>>>,
    frame: Frame<'a>,
    narrow: HashMap<Slot, Narrow>,
    missing: Missing,
    is_hardware_specific: bool,
    depth: usize,
    nodes: usize,
    stored_bytes: usize,
}

pub fn read(bytes: &[u8], options: &ReadOptions) -> Result<Program> {
    let model = Model::decode(bytes)?;
    let incomplete = |part| error!(InvalidModel, "the ONNX file has no {part}; is the download complete?");
    let graph = Graph::decode(model.graph.ok_or_else(|| incomplete("graph"))?)?;
    if model.opsets.is_empty() {
        return Err(incomplete("opset version"));
    }
    options.limits.check_nodes(model.functions.len())?;
    let functions = model.functions.iter().map(|message| Function::decode(message).map(|it| (it.callee, Rc::new(it))));
    let mut program = Program::default();
    program.metadata = super::metadata::read(bytes)?;
    let mut compiler = Compiler {
        absent: program.slot(),
        program,
        options,
        dequantized: HashMap::new(),
        origin: ("".into(), "".into()),
        opsets: model.opsets,
        functions: functions.collect::<Result<_>>()?,
        frame: Frame { function: None, attributes: HashMap::new(), scopes: vec![HashMap::new()] },
        narrow: HashMap::new(),
        missing: Missing::default(),
        is_hardware_specific: false,
        depth: 0,
        nodes: 0,
        stored_bytes: 0,
    };
    compiler.main_graph(&graph, model.ir_version)?;
    compiler
        .missing
        .check()
        .map_err(|error| if compiler.is_hardware_specific { optimised::explain(error) } else { error })?;
    compiler.program.prune();
    if options.intermediates {
        let mut values: Vec<_> = compiler.scope().iter().map(|(name, &slot)| (name.to_string(), slot)).collect();
        values.sort_by(|(left_name, left), (right_name, right)| (left, left_name).cmp(&(right, right_name)));
        crate::intermediates::expose(&mut compiler.program, values);
    }
    Ok(compiler.program)
}

impl<'a> Compiler<'a> {
    fn main_graph(&mut self, graph: &Graph<'a>, ir_version: i64) -> Result<()> {
        self.charge(graph.inputs.len() + graph.outputs.len())?;
        self.initializers(graph)?;
        let weights: std::collections::HashSet<_> = self.frame.scopes[0].keys().copied().collect();
        let (defaulted, required): (Vec<&ValueInfo>, Vec<_>) =
            graph.inputs.iter().partition(|it| weights.contains(&it.name));
        let mut overridden = Vec::new();
        for input in defaulted.into_iter().filter(|_| ir_version >= IR_WITH_DEFAULTS) {
            let name = input.name.to_string();
            if self.options.overridden.contains(&name) {
                self.scope().remove(&input.name);
                overridden.push(input);
            }
            self.program.metadata.inputs_with_defaults.push(name);
        }
        // The overridden come last, so that the others keep their positions.
        for input in required.into_iter().chain(overridden) {
            let slot = self.program.slot();
            self.define(input.name, slot)?;
            if let Some(port) = self.port(input, slot)? {
                ensure!(port.dtype.is_some(), InvalidModel, "the input {} has no element type", input.name.quoted());
                self.program.inputs.push(port);
            }
        }
        self.nodes(&graph.nodes)?;
        ensure!(!graph.outputs.is_empty(), InvalidModel, "the model has no outputs");
        // What is declared as a sequence of maps from class to probability stays a tensor.
        let zip_maps = self.program.instructions.iter().filter(|node| &*node.operator == "ai.onnx.ml.ZipMap");
        let probabilities: std::collections::HashSet<_> = zip_maps.flat_map(|node| node.outputs.clone()).collect();
        for output in &graph.outputs {
            let slot = self.result(output.name)?;
            let port = if probabilities.contains(&slot) {
                Some(Port { name: output.name.to_string(), slot, dtype: Some(DType::F32), shape: None })
            } else {
                self.port(output, slot)?
            };
            self.program.outputs.extend(port);
        }
        Ok(())
    }

    fn port(&mut self, info: &ValueInfo, slot: Slot) -> Result<Option<Port>> {
        let dim = |dimension: &Dimension| match *dimension {
            Dimension::Fixed(size @ 1..) => Dim::Fixed(size as usize),
            Dimension::Named(name) => Dim::Named(name.to_string()),
            // Some exporters write 0 or -1 for any size.
            Dimension::Fixed(_) | Dimension::Unknown => Dim::Named(String::new()),
        };
        let port = info.tensor_type().and_then(|ty| {
            self.options.limits.check_rank(ty.shape.as_ref().map_or(0, Vec::len))?;
            let dtype = (ty.element != 0).then(|| ElementType::from_number(ty.element)?.computed()).transpose()?;
            Ok(Port {
                name: info.name.to_string(),
                slot,
                dtype,
                shape: ty.shape.map(|dims| dims.iter().map(dim).collect()),
            })
        });
        self.unless_missing(port, info.name)
    }

    /// Notes an unsupported value and goes on, so that everything missing is found in one pass.
    fn unless_missing<T>(&mut self, result: Result<T>, name: Name) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.missing.add(error.to_string(), &name.to_string())
            }
            other => return other.map(Some).map_err(|error| error.context(name.quoted())),
        }
        Ok(None)
    }

    fn initializers(&mut self, graph: &Graph<'a>) -> Result<()> {
        self.charge(graph.initializers.len() + graph.sparse_initializers.len())?;
        for message in &graph.initializers {
            let proto = proto::Tensor::decode(message)?;
            self.initializer(proto.name, tensor::load(&proto, self.options))?;
        }
        for message in &graph.sparse_initializers {
            let proto = proto::SparseTensor::decode(message)?;
            self.initializer(proto.values.name, tensor::load_sparse(&proto, self.options))?;
        }
        Ok(())
    }

    fn initializer(&mut self, name: Name<'a>, stored: Result<Stored>) -> Result<()> {
        let slot = match self.unless_missing(stored, name)? {
            Some(stored) => self.store(stored)?,
            None => self.program.slot(),
        };
        // Some tools write a weight twice, and other runtimes take the last.
        self.scope().insert(name, slot);
        Ok(())
    }

    fn store(&mut self, Stored { constant, narrow }: Stored) -> Result<Slot> {
        self.stored_bytes = self.stored_bytes.saturating_add(constant.ty().bytes());
        self.options.limits.check_memory(self.stored_bytes).map_err(|error| error.context("the weights"))?;
        let slot = self.program.constant(constant);
        self.narrow.extend(narrow.map(|narrow| (slot, narrow)));
        Ok(slot)
    }

    fn charge(&mut self, nodes: usize) -> Result<()> {
        self.nodes += nodes;
        self.options.limits.check_nodes(self.nodes)
    }

    fn scope(&mut self) -> &mut HashMap<Name<'a>, Slot> {
        let innermost = self.frame.scopes.len() - 1;
        &mut self.frame.scopes[innermost]
    }

    fn define(&mut self, name: Name<'a>, slot: Slot) -> Result<()> {
        ensure!(
            name.is_empty() || self.scope().insert(name, slot).is_none(),
            InvalidModel,
            "{} is defined twice",
            name.quoted()
        );
        Ok(())
    }

    fn lookup(&self, name: Name<'a>) -> Result<Slot> {
        if name.is_empty() {
            return Ok(self.absent);
        }
        let found = self.frame.scopes.iter().rev().find_map(|scope| scope.get(&name));
        found.copied().ok_or_else(|| error!(InvalidModel, "nothing computes {}", name.quoted()))
    }

    /// Looks up an output of a graph.
    fn result(&mut self, name: Name<'a>) -> Result<Slot> {
        let slot = self.lookup(name)?;
        let narrow = self.narrow.get(&slot).map(|&narrow| ElementType::Narrow(narrow).computed());
        self.unless_missing(narrow.transpose(), name)?;
        Ok(slot)
    }

    /// Writes the instructions of a subgraph, which sees the names around it, and returns its outputs.
    pub fn subgraph(&mut self, graph: &Graph<'a>, inputs: &[Slot]) -> Result<Vec<Slot>> {
        self.nested(|this| {
            this.frame.scopes.push(HashMap::new());
            this.initializers(graph)?;
            let (weights, given) = (this.scope(), inputs.len());
            let declared = graph.inputs.len();
            let fits = declared >= given && graph.inputs[given..].iter().all(|input| weights.contains_key(&input.name));
            ensure!(fits, InvalidModel, "the subgraph takes {declared} inputs, not {given}");
            weights.extend(graph.inputs.iter().map(|input| input.name).zip(inputs.iter().copied()));
            this.nodes(&graph.nodes)?;
            let outputs = graph.outputs.iter().map(|output| this.result(output.name)).collect();
            this.frame.scopes.pop();
            outputs
        })
    }

    fn inline(
        &mut self,
        function: Rc<Function<'a>>,
        given: BTreeMap<&'a str, Attribute<'a>>,
        inputs: &[Slot],
    ) -> Result<Vec<Slot>> {
        let declared = function.inputs.len();
        ensure!(inputs.len() <= declared, InvalidModel, "the function takes {declared} inputs, not {}", inputs.len());
        self.charge((declared + function.outputs.len() + function.defaults.len()) / 8)?;
        // Inlining can multiply the file's bytes, so large nodes count for more.
        self.charge(function.nodes.iter().map(|node| node.len() / 512).sum())?;
        let attributes = function.defaults.iter().map(|default| (default.name, *default)).chain(given).collect();
        let arguments = inputs.iter().copied().chain(std::iter::repeat(self.absent));
        let scopes = vec![function.inputs.iter().copied().zip(arguments).collect()];
        self.nested(|this| {
            let caller =
                std::mem::replace(&mut this.frame, Frame { function: Some(function.clone()), attributes, scopes });
            this.nodes(&function.nodes)?;
            let outputs = function.outputs.iter().map(|&name| this.lookup(name)).collect();
            this.frame = caller;
            outputs
        })
    }

    fn nested(&mut self, compile: impl FnOnce(&mut Self) -> Result<Vec<Slot>>) -> Result<Vec<Slot>> {
        let limit = self.options.limits.nesting;
        ensure!(self.depth < limit, Limit, "subgraphs and functions exceed the nesting limit of {limit}");
        let origin = self.origin.clone();
        self.depth += 1;
        let outputs = compile(self)?;
        self.depth -= 1;
        self.origin = origin;
        Ok(outputs)
    }

    fn nodes(&mut self, nodes: &[&'a [u8]]) -> Result<()> {
        self.charge(nodes.len())?;
        let depth = self.depth;
        for message in order::sorted(nodes, self.options.limits.nesting.saturating_sub(depth))? {
            let node = Node::decode(message)?;
            let name = if node.name.is_empty() { node.outputs.first().copied().unwrap_or_default() } else { node.name };
            self.origin = (name.to_string().into(), plain(&node.callee.to_string()).into());
            // After an error inside a subgraph the depth is still that of the node at fault, which alone is named.
            self.node(node).map_err(|error| if self.depth == depth { self.locate(error) } else { error })?;
        }
        Ok(())
    }

    fn locate(&self, error: Error) -> Error {
        error.context(format_args!("node {} ({})", quoted(&self.origin.0), self.origin.1))
    }

    fn node(&mut self, mut node: Node<'a>) -> Result<()> {
        self.options.limits.check_nodes(node.inputs.len() + node.outputs.len())?;
        let mut inputs = node.inputs.iter().map(|&name| self.lookup(name)).collect::<Result<Vec<_>>>()?;
        while inputs.pop_if(|slot| *slot == self.absent).is_some() {}
        while node.outputs.pop_if(|name| name.is_empty()).is_some() {}
        let depth = self.depth;
        let outputs = match self.call(&node, &inputs) {
            Err(error) if error.kind() == ErrorKind::Unsupported && self.depth == depth => {
                self.lacks(&error.to_string());
                self.slots(node.outputs.len())
            }
            other => other?,
        };
        ensure!(
            outputs.len() >= node.outputs.len(),
            InvalidModel,
            "it has {} outputs, not {}",
            outputs.len(),
            node.outputs.len()
        );
        node.outputs.iter().zip(outputs).try_for_each(|(&name, slot)| self.define(name, slot))
    }

    /// Notes that the current node cannot run; `detail` is empty when the operator is unknown.
    fn lacks(&mut self, detail: &str) {
        let (name, operator) = &self.origin;
        let feature = if detail.is_empty() { operator.to_string() } else { format!("{operator} with {detail}") };
        self.missing.add(feature, name);
    }

    fn call(&mut self, node: &Node<'a>, inputs: &[Slot]) -> Result<Vec<Slot>> {
        let Callee { domain, name, .. } = node.callee;
        let resolve = |attribute: &Attribute<'a>| match attribute.reference {
            "" => Some((attribute.name, *attribute)),
            reference => self.frame.attributes.get(reference).map(|given| (attribute.name, *given)),
        };
        let attributes: BTreeMap<_, _> = node.attributes.iter().filter_map(resolve).collect();
        if self.frame.function.is_some() {
            self.charge(attributes.values().map(|attribute| attribute.message.len() / 512).sum())?;
        }
        if let Some(function) = self.functions.get(&node.callee) {
            return self.inline(function.clone(), attributes, inputs);
        }
        let operator =
            operators::all().find_map(|(own, operator)| (operator.name == name && own == domain).then_some(operator));
        self.is_hardware_specific |= operator.is_none() && optimised::is_hardware_specific(node.callee);
        ensure!(operator.is_some() || domain.is_empty() && STRUCTURAL.contains(&name), Unsupported, "");
        let own_version = self.frame.function.as_ref().and_then(|function| function.opsets.version(domain));
        let opset = match own_version.or(self.opsets.version(domain)) {
            Some(opset) => opset,
            None if domain.is_empty() => bail!(InvalidModel, "the model gives no version of the default opset"),
            None => 1,
        };
        ensure!(opset <= NEWEST_OPSET, Unsupported, "opset {opset}, which is newer than {NEWEST_OPSET}");
        let input = |slot: &Slot| Input { given: *slot != self.absent, narrow: self.narrow.get(slot).copied() };
        let mut site = Site {
            opset,
            dequantized_axes: None,
            inputs: inputs.iter().map(input).collect(),
            outputs: node.outputs.clone(),
            attributes,
            options: self.options,
        };
        let outputs = match (operator, name) {
            (Some(operator), _) => self.operator(operator, &mut site, inputs)?,
            (None, "Constant") => vec![self.store(site.constant()?)?],
            (None, "Identity") => {
                site.accept_narrow(0);
                ensure!(inputs.len() == 1, InvalidModel, "it takes one input, not {}", inputs.len());
                inputs.to_vec()
            }
            (None, "If") => self.branch(&mut site, inputs)?,
            (None, "Loop") => self.repeat(&mut site, inputs)?,
            (None, "Scan") => self.scan(&mut site, inputs)?,
            (None, _) => self.map_sequence(&mut site, inputs)?,
        };
        site.attributes.keys().for_each(|name| self.lacks(&format!("the attribute {}", quoted(name))));
        site.inputs.iter().filter_map(|input| input.narrow).for_each(|ty| self.lacks(&format!("a {} input", ty.name)));
        Ok(outputs)
    }

    fn operator(&mut self, operator: &Operator, site: &mut Site<'a>, inputs: &[Slot]) -> Result<Vec<Slot>> {
        ensure!(inputs.len() <= operator.inputs, Unsupported, "{} inputs", inputs.len());
        if let Some(outputs) = self.keep_quantized(operator, site, inputs)? {
            return Ok(outputs);
        }
        let mut inputs = inputs.to_vec();
        if let Some(prelude) = operator.prelude {
            inputs.resize(operator.inputs, self.absent);
            let result = self.emit(prelude(&mut site.clone())?, &inputs[operator.inputs - 1..], 1);
            inputs.extend(result);
        }
        Ok(self.emit((operator.read)(site)?, &inputs, site.outputs.len()))
    }

    pub fn slots(&mut self, count: usize) -> Vec<Slot> {
        (0..count).map(|_| self.program.slot()).collect()
    }

    /// Adds an instruction of the current node with `count` new outputs.
    pub fn emit(&mut self, action: Action, inputs: &[Slot], count: usize) -> Vec<Slot> {
        let outputs = self.slots(count);
        self.emit_into(action, inputs, &outputs);
        outputs
    }

    /// Adds an instruction of the current node, and returns its position.
    pub fn emit_into(&mut self, action: Action, inputs: &[Slot], outputs: &[Slot]) -> usize {
        let ((name, operator), inputs, outputs) = (self.origin.clone(), inputs.to_vec(), outputs.to_vec());
        self.program.instructions.push(Instruction { name, operator, inputs, outputs, action });
        self.program.instructions.len() - 1
    }
}

/// An operator's name as it is, unless it needs quoting to be safe in a message.
fn plain(name: &str) -> String {
    let is_plain =
        (1..80).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte));
    if is_plain { name.into() } else { quoted(name) }
}
