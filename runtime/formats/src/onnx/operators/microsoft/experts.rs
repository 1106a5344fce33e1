//! Mixtures of experts: each token goes through the few feed-forward networks that its router rates highest.

use megenginelite_graph::op::{Combine, ReduceMode};
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, Mode, Op, Result, Size, Value, bail, ensure, sizes};

use super::blocks::{NBits, allows_int8, unpack};
use crate::lower::formula::formula;
use crate::lower::recurrent::{gates, linear};
use crate::onnx::operators::quantization::Quantized;
use crate::onnx::operators::{Operator, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[op("MoE", 8, mixture), op("QMoE", 15, quantized_mixture)];

#[derive(Clone, Copy, PartialEq)]
enum Activation {
    Relu,
    SquaredRelu,
    Gelu,
    Silu,
    Identity,
    SwiGlu,
    GeGlu,
}

/// Where the values are that the activated ones are multiplied with.
#[derive(Clone, Copy, PartialEq)]
enum Fusion {
    /// In a third layer, if there is one.
    Separate,
    Interleaved,
    Halves,
}

#[derive(Clone, Copy)]
struct Mixture {
    /// The experts that each token takes.
    chosen: usize,
    normalises: bool,
    activation: Activation,
    fusion: Fusion,
    alpha: f64,
    beta: f64,
    limit: f64,
    limits_after_activation: bool,
}

/// One layer of all experts: weights `[experts, outputs, depth]`, and a bias `[experts, outputs]`.
#[derive(Clone, Copy)]
struct Layer {
    weights: Value,
    bias: Option<Value>,
}

struct Experts {
    first: Layer,
    last: Layer,
    /// Beside the first.
    third: Option<Layer>,
}

impl Layer {
    /// `rows` through the layer of the expert whose number is `expert`.
    fn apply(self, builder: &mut Builder, rows: Value, expert: Value) -> Result<Value> {
        let bias = self.bias.map(|bias| builder.gather(bias, expert, 0)).transpose()?;
        let weights = builder.gather(self.weights, expert, 0)?;
        linear(builder, rows, weights, bias)
    }

    fn check(self, builder: &Builder, name: &str, shape: [Size; 3]) -> Result<()> {
        let (weights, bias) = (builder.ty(self.weights), self.bias.map(|bias| builder.ty(bias)));
        ensure!(weights.shape() == shape, InvalidModel, "the weights of {name} are {weights}, not {shape:?}");
        match bias.filter(|bias| bias.shape() != &shape[..2]) {
            Some(bias) => bail!(InvalidModel, "the bias of {name} is {bias}, not {:?}", &shape[..2]),
            None => Ok(()),
        }
    }
}

impl Mixture {
    /// `third` is the number of the input with the third layer's weights.
    fn read(site: &mut Site, third: usize) -> Result<Self> {
        use Activation::*;
        site.only("use_sparse_mixer", 0)?;
        let names = [
            ("relu", Relu),
            ("relu2", SquaredRelu),
            ("gelu", Gelu),
            ("silu", Silu),
            ("identity", Identity),
            ("swiglu", SwiGlu),
            ("geglu", GeGlu),
        ];
        let activation = site.choice("activation_type", &names)?;
        let is_gated = matches!(activation, SwiGlu | GeGlu);
        let fusion = match site.int_or("swiglu_fusion", 0)? {
            1 if is_gated => Fusion::Interleaved,
            2 if is_gated => Fusion::Halves,
            0..=2 => Fusion::Separate,
            other => bail!(InvalidModel, "swiglu_fusion = {other}"),
        };
        let fits = !is_gated || site.has_input(third) == (fusion == Fusion::Separate);
        ensure!(fits, InvalidModel, "a gated activation needs either swiglu_fusion or the weights of fc3");
        Ok(Self {
            chosen: site.count("k")?.unwrap_or(1),
            normalises: site.flag("normalize_routing_weights")?,
            activation,
            fusion,
            alpha: site.float_or("activation_alpha", 1.0)?,
            beta: site.float_or("activation_beta", 0.0)?,
            limit: site.float_or("swiglu_limit", f32::INFINITY)?,
            limits_after_activation: site.flag("swiglu_limit_after_activation")?,
        })
    }

    /// The rows of the first layer for each of the last layer's depth.
    fn first_rows(self) -> usize {
        if self.fusion == Fusion::Separate { 1 } else { 2 }
    }

    /// `shares` weigh the experts' results, in place of the softmax of `router`.
    fn lower(
        self,
        builder: &mut Builder,
        [x, router]: [Value; 2],
        shares: Option<Value>,
        experts: &Experts,
    ) -> Result<Value> {
        let (shape, last) = (builder.shape(x), builder.axis(x, -1)?);
        let rows = builder.flatten(x, 0..last)?;
        let ([tokens, width], [count, _, inner]) = (builder.dims(rows)?, builder.dims(experts.last.weights)?);
        experts.first.check(builder, "fc1", [count, inner * self.first_rows(), width])?;
        experts.last.check(builder, "fc2", [count, width, inner])?;
        experts.third.map_or(Ok(()), |third| third.check(builder, "fc3", [count, inner, width]))?;
        for ty in [router].into_iter().chain(shares).map(|ratings| builder.ty(ratings)) {
            ensure!(
                ty.shape() == [tokens, count],
                InvalidModel,
                "{tokens} tokens and {count} experts are routed by {ty}"
            );
        }
        ensure!(count >= self.chosen, InvalidModel, "cannot choose {} of {count} experts", self.chosen);
        if builder.ty(x).is_empty() {
            return Ok(x);
        }

        let router = builder.cast(router, DType::F32)?;
        let [_, choices] = builder.top_k(router, 1, self.chosen, true)?;
        let shares = match shares {
            Some(shares) => builder.cast(shares, DType::F32)?,
            None => builder.softmax(router, 1, false)?,
        };
        let mut shares = builder.gather_elements(shares, choices, 1)?;
        if self.normalises {
            let total = builder.reduce(ReduceMode::Sum, shares, &[1])?;
            shares = formula(builder, [shares, total], |[shares, total]| total.eq(0.0).select(shares, shares / total))?;
        }

        let choices = builder.flatten(choices, 0..2)?;
        let tiles = Tiles::new(builder, rows, choices, self.chosen, count.pin_count())?;
        let results = builder.scan(&[tiles.rows, tiles.experts], &mut [], false, &mut |builder, tile, _| {
            Ok(vec![self.feed_forward(builder, tile[0], tile[1], experts)?])
        })?;
        let results = builder.flatten(results[0], 0..2)?;
        let results = tiles.places.map_or(Ok(results), |places| builder.gather(results, places, 0))?;
        let results = builder.reshape(results, &sizes![tokens, self.chosen, width])?;
        let shares = builder.unsqueeze(shares, 2)?;
        let weighted = formula(builder, [results, shares], |[results, shares]| results.cast(DType::F32) * shares)?;
        let mixed = builder.reduce(ReduceMode::Sum, weighted, &[1])?;
        let mixed = builder.cast(mixed, builder.dtype(x))?;
        builder.reshape(mixed, &shape)
    }

    fn feed_forward(self, builder: &mut Builder, rows: Value, expert: Value, experts: &Experts) -> Result<Value> {
        let first = experts.first.apply(builder, rows, expert)?;
        let (gate, factor) = match self.fusion {
            Fusion::Separate => (first, experts.third.map(|third| third.apply(builder, rows, expert)).transpose()?),
            Fusion::Halves => gates(builder, first).map(|[gate, factor]| (gate, Some(factor)))?,
            Fusion::Interleaved => {
                let inner = builder.size(first, 1)? / 2;
                (builder.slice(first, 1, 0, 2, inner)?, Some(builder.slice(first, 1, 1, 2, inner)?))
            }
        };
        let Self { alpha, beta, limit, .. } = self;
        let mut hidden = formula(builder, [gate], |[gate]| match self.activation {
            Activation::Relu => gate.max(0.0),
            Activation::SquaredRelu => gate.max(0.0) * gate.max(0.0),
            Activation::Gelu | Activation::GeGlu => gate.unary(Mode::GeluTanh),
            Activation::Silu => gate.unary(Mode::Silu),
            Activation::Identity => gate,
            Activation::SwiGlu if self.limits_after_activation => {
                (gate * (gate * alpha).unary(Mode::Sigmoid)).min(limit)
            }
            Activation::SwiGlu => gate.min(limit) * (gate.min(limit) * alpha).unary(Mode::Sigmoid),
        })?;
        if let Some(factor) = factor {
            hidden = formula(builder, [hidden, factor], |[hidden, factor]| match self.activation {
                Activation::SwiGlu => hidden * (factor.clamp(-limit, limit) + beta),
                _ => hidden * factor,
            })?;
        }
        experts.last.apply(builder, hidden, expert)
    }
}

/// The choices of all tokens, in tiles of rows that go to one expert. Their sizes do not depend on the data.
struct Tiles {
    /// `[tiles, rows, width]`.
    rows: Value,
    /// `[tiles]`.
    experts: Value,
    /// The row of each choice, unless they are in order.
    places: Option<Value>,
}

impl Tiles {
    /// Each expert's last tile may be nearly empty, so with this many tiles for each, at most a third of the work is wasted.
    const FOR_EACH_EXPERT: usize = 3;

    /// `choices` has `chosen` numbers of experts for each of `rows`.
    fn new(builder: &mut Builder, rows: Value, choices: Value, chosen: usize, experts: usize) -> Result<Self> {
        let (count, tiles) = (builder.size(choices, 0)?, Self::FOR_EACH_EXPERT * experts);
        if count <= tiles {
            let rows = builder.repeat_each(rows, 0, chosen)?;
            return Ok(Self { rows: builder.unsqueeze(rows, 1)?, experts: choices, places: None });
        }
        let height = count.div_ceil(tiles - experts);
        let running_sums = |builder: &mut Builder, x, axis| builder.push(Op::Cumulative { product: false, axis }, &[x]);
        let (numbers, column) = (builder.iota(DType::I64, experts)?, builder.unsqueeze(choices, 1)?);
        let takes = formula(builder, [column, numbers], |[choice, expert]| choice.eq(expert).cast(DType::I32))?;
        let ranks = running_sums(builder, takes, 0)?;
        let loads = builder.narrow(ranks, 0, count - 1, 1)?;
        let needed = formula(builder, [loads], |[loads]| (loads + (height - 1)) / height)?;
        let ends = running_sums(builder, needed, 1)?;

        let places = formula(builder, [takes, ranks, ends, needed], |[takes, ranks, ends, needed]| {
            takes * ((ends - needed) * height + ranks - 1.0)
        })?;
        let places = builder.reduce(ReduceMode::Sum, places, &[1])?;
        let places = builder.squeeze(places, 1)?;
        // Rows that no choice takes compute the first token, and are not read.
        let (blank, tokens) = (builder.full(0, DType::I32, &[height * tiles])?, builder.iota(DType::I32, count)?);
        let tokens = builder.map_scalar(Mode::Div, tokens, chosen as i32)?;
        let tokens = builder.push(Op::Scatter(Combine::Replace), &[blank, places, tokens])?;
        let tokens = builder.reshape(tokens, &sizes![tiles, height])?;

        let tile = builder.iota(DType::I32, tiles)?;
        let tile = builder.unsqueeze(tile, 1)?;
        let ended = formula(builder, [tile, ends], |[tile, ends]| tile.ge(ends).cast(DType::I32))?;
        let owners = builder.reduce(ReduceMode::Sum, ended, &[1])?;
        let owners = builder.map_scalar(Mode::Min, owners, experts as i32 - 1)?;
        Ok(Self { rows: builder.gather(rows, tokens, 0)?, experts: builder.squeeze(owners, 1)?, places: Some(places) })
    }
}

fn mixture(site: &mut Site) -> Result<Action> {
    let mixture = Mixture::read(site, 6)?;
    Ok(Action::lower(move |builder, args| {
        let layer =
            |first| -> Result<Layer> { Ok(Layer { weights: args.get(first)?, bias: args.optional(first + 1)? }) };
        let experts =
            Experts { first: layer(2)?, last: layer(4)?, third: args.optional(6)?.map(|_| layer(6)).transpose()? };
        mixture.lower(builder, args.first()?, None, &experts)
    }))
}

/// How one layer of a `QMoE` is stored.
#[derive(Clone, Copy)]
struct Storage {
    /// From 0.
    layer: usize,
    bits: usize,
    /// Without one, a row has one scale.
    block: Option<usize>,
    allows_int8: bool,
}

impl Storage {
    fn layer(self, builder: &mut Builder, args: Arguments<Value>) -> Result<Layer> {
        let (Self { layer, bits, block, allows_int8 }, first) = (self, 2 + 3 * self.layer);
        let mut stored =
            Quantized { values: args.get(first)?, scale: args.get(first + 1)?, zero: args.optional(11 + layer)? };
        let ([experts, outputs, bytes], ty) = (builder.pinned_dims(stored.values)?, builder.ty(stored.values));
        ensure!(ty.dtype() == DType::U8 && !ty.is_empty(), InvalidModel, "the weights of fc{} are {ty}", layer + 1);
        let depth = bytes * 8 / bits;
        let block = block.unwrap_or(depth);
        ensure!(depth.is_multiple_of(block), InvalidModel, "rows of {depth} weights are not whole blocks of {block}");
        // With one for each row, zero points are packed across the rows.
        if let Some(zero) = stored.zero.filter(|&zero| builder.rank(zero) == 2) {
            let zero = unpack(builder, zero, bits, outputs)?;
            stored.zero = Some(builder.cast(zero, DType::F32)?);
        }
        let matrix = NBits { outputs: experts * outputs, depth, bits, block, allows_int8 };
        let weights = matrix.weights(builder, stored, builder.dtype(args.get(0)?))?;
        Ok(Layer { weights: builder.reshape(weights, &[experts, outputs, depth])?, bias: args.optional(first + 2)? })
    }
}

fn quantized_mixture(site: &mut Site) -> Result<Action> {
    let mixture = Mixture::read(site, 8)?;
    site.choice("quant_type", &[("int", ())])?;
    ensure!(site.int_or("weights_prepacked", 0)? <= 0, Unsupported, "weights that are prepacked for one provider");
    let (usual_bits, block) = (site.count("expert_weight_bits")?.unwrap_or(4), site.count_unless_zero("block_size")?);
    let allows_int8 = allows_int8(site)?;
    let mut storage = |layer: usize| {
        let bits = site.count(&format!("fc{}_expert_weight_bits", layer + 1))?.unwrap_or(usual_bits);
        ensure!([2, 4, 8].contains(&bits), Unsupported, "expert weights of {bits} bits");
        Ok(Storage { layer, bits, block, allows_int8 })
    };
    let [first, last, third] = [storage(0)?, storage(1)?, storage(2)?];
    Ok(Action::lower(move |builder, args| {
        let experts = Experts {
            first: first.layer(builder, args)?,
            last: last.layer(builder, args)?,
            third: args.optional(8)?.map(|_| third.layer(builder, args)).transpose()?,
        };
        mixture.lower(builder, args.first()?, args.optional(14)?, &experts)
    }))
}
