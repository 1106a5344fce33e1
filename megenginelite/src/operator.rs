//! Fused kernels on tensors, with no model.

use crate::{Binding, Device, Error, Memory, Network, Result, TensorRef, TensorView, Typing};

/// One operator, run where its first input is: on that GPU, or on the CPU for host memory.
///
/// Keep it for reuse: it holds the compiled kernels of the shapes that it has seen.
///
/// ```
/// use megenginelite::{Device, Memory, Operator, Tensor, f16};
///
/// let resident = Memory::Device(Device::Auto);
/// let x = Tensor::from_vec([1, 2], vec![f16::from_f32(3.0), f16::from_f32(5.0)])?.to_memory(resident)?;
/// let scale = Tensor::from_vec([2], vec![2.0f32, 4.0])?.to_memory(resident)?;
///
/// let mut norm = Operator::layer_norm(1e-5);
/// let y = norm.run::<f16>(&[x.as_dyn(), scale.as_dyn()])?;
/// assert_eq!(y.to_vec()?, [f16::from_f32(-2.0), f16::from_f32(4.0)]);
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Debug)]
pub struct Operator {
    name: String,
    parameter: f64,
    /// One for each device and number of inputs.
    networks: Vec<Network>,
}

impl Operator {
    fn new(name: &str, parameter: f64) -> Self {
        Self { name: name.into(), parameter, networks: Vec::new() }
    }

    /// Layer normalisation along the last axis. The inputs are `x`, then optionally a scale and a bias, which may
    /// have another float type.
    pub fn layer_norm(epsilon: f64) -> Self {
        Self::new("layer_norm", epsilon)
    }

    /// Like [`layer_norm`](Self::layer_norm), without subtracting the mean.
    pub fn rms_norm(epsilon: f64) -> Self {
        Self::new("rms_norm", epsilon)
    }

    /// `softmax(q kᵀ / √size + mask) v`. The inputs are `q`, `k` and `v` as `[batch, heads, length, size]`, then
    /// optionally a mask. `k` and `v` may have fewer heads. A `bool` mask is true where a query may see a key.
    pub fn attention() -> Self {
        Self::new("attention", 0.0)
    }

    /// Like [`attention`](Self::attention), where a query sees no later key. The last query lines up with the last
    /// key.
    pub fn causal_attention() -> Self {
        Self::new("causal_attention", 0.0)
    }

    /// An elementwise function such as `add`, `gelu` or `select`, with broadcasting. Running an unknown one lists
    /// them all.
    pub fn elementwise(function: &str) -> Self {
        Self::new(function, 0.0)
    }

    /// Runs it. The result is on the same device, and lasts until the next run.
    pub fn run<T: Typing>(&mut self, inputs: &[&TensorRef]) -> Result<TensorView<'_, T>> {
        let network = self.network(inputs)?;
        bind(network, inputs).run()?;
        network.output(0)
    }

    /// Runs it into a tensor, which must have the result's shape and type.
    pub fn run_into(&mut self, inputs: &[&TensorRef], output: &mut TensorRef<impl Typing>) -> Result<()> {
        bind(self.network(inputs)?, inputs).output(0, output).run()
    }

    fn network(&mut self, inputs: &[&TensorRef]) -> Result<&mut Network> {
        let first = inputs.first().ok_or_else(|| Error::invalid(format!("{} was given no inputs", self.name)))?;
        let device = if let Memory::Device(device) = first.memory() { device } else { Device::Cpu };
        let suits = |network: &Network| network.device() == device && network.inputs().len() == inputs.len();
        if let Some(index) = self.networks.iter().position(suits) {
            return Ok(&mut self.networks[index]);
        }
        let builder = Network::builder().device(device).device_output("y");
        self.networks.insert(0, builder.load_operator(&self.name, inputs.len(), self.parameter)?);
        Ok(&mut self.networks[0])
    }
}

fn bind<'a>(network: &'a mut Network, inputs: &[&'a TensorRef]) -> Binding<'a> {
    inputs.iter().enumerate().fold(network.bind(), |binding, (index, input)| binding.input(index, *input))
}
