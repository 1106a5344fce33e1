//! Misuse that must not compile.
//!
//! Reading a tensor as another type:
//!
//! ```compile_fail,E0308
//! let tensor = megenginelite::Tensor::<u8>::zeros([4]).unwrap();
//! let floats: &[f32] = tensor.as_slice().unwrap();
//! ```
//!
//! Reading a dynamically typed tensor without the checked downcast:
//!
//! ```compile_fail,E0599
//! let tensor = megenginelite::Tensor::<u8>::zeros([4]).unwrap().into_dyn();
//! tensor.as_slice();
//! ```
//!
//! An element type of one's own:
//!
//! ```compile_fail,E0277
//! struct Mine;
//! impl megenginelite::Typing for Mine {}
//! ```
//!
//! Two mutable views of one buffer:
//!
//! ```compile_fail,E0499
//! let mut tensor = megenginelite::Tensor::<f32>::zeros([2, 2]).unwrap();
//! let mut first = tensor.slice_mut([..1, ..2]).unwrap();
//! let mut second = tensor.slice_mut([..2, ..1]).unwrap();
//! first.copy_from(&second).unwrap();
//! ```
//!
//! Writing through a shared view:
//!
//! ```compile_fail,E0596
//! let mut view = megenginelite::TensorView::from_slice([1], &[1.0f32]).unwrap();
//! view.fill_zero().unwrap();
//! ```
//!
//! Swapping the elements of two tensors away from their owners:
//!
//! ```compile_fail,E0277
//! let [mut a, mut b] = [1, 2].map(|len| megenginelite::Tensor::<f32>::zeros([len]).unwrap());
//! std::mem::swap(&mut *a, &mut *b);
//! ```
//!
//! A view that outlives its data:
//!
//! ```compile_fail,E0505
//! let data = vec![1.0f32];
//! let view = megenginelite::TensorView::from_slice([1], &data).unwrap();
//! drop(data);
//! view.shape();
//! ```
//!
//! Using an output after its network:
//!
//! ```compile_fail,E0505
//! let network = megenginelite::Network::load("").unwrap();
//! let output = network.output::<f32>(0).unwrap();
//! drop(network);
//! output.shape();
//! ```
//!
//! Keeping a slice across a run:
//!
//! ```compile_fail,E0502
//! let mut network = megenginelite::Network::load("").unwrap();
//! let output = network.output::<f32>(0).unwrap();
//! let slice = output.as_slice().unwrap();
//! network.run().unwrap();
//! slice.len();
//! ```
//!
//! Reading an output while a run is in flight:
//!
//! ```compile_fail,E0502
//! let mut network = megenginelite::Network::load("").unwrap();
//! let run = network.run_async();
//! network.output::<f32>(0).unwrap();
//! drop(run);
//! ```
//!
//! Changing the state while a run is in flight:
//!
//! ```compile_fail,E0499
//! let mut network = megenginelite::Network::load("").unwrap();
//! let run = network.run_async();
//! network.state().unwrap().reset().unwrap();
//! drop(run);
//! ```
//!
//! Keeping hold of the state across a run:
//!
//! ```compile_fail,E0499
//! let mut network = megenginelite::Network::load("").unwrap();
//! let mut state = network.state().unwrap();
//! network.run().unwrap();
//! state.truncate(0).unwrap();
//! ```
//!
//! One buffer as both input and output:
//!
//! ```compile_fail,E0502
//! let mut network = megenginelite::Network::load("").unwrap();
//! let mut tensor = megenginelite::Tensor::<f32>::zeros([1, 2]).unwrap();
//! network.bind().input(0, &tensor).output(0, &mut tensor).run().unwrap();
//! ```
