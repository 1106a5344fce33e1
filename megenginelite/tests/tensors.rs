//! Host tensors, which need no library.

use megenginelite::ndarray::{Array, Array3, array, s};
use megenginelite::{DType, DynTensor, ErrorKind, Memory, Slice, Tensor, TensorView, TensorViewMut};

fn cube() -> Array3<i32> {
    Array::from_iter(0..60).into_shape_with_order((3, 4, 5)).unwrap()
}

#[test]
fn slices_agree_with_ndarray() {
    let (array, tensor) = (cube(), Tensor::from_ndarray(cube()).unwrap());
    let ranges = [(0, None, 1), (1, Some(3), 1), (0, None, 2), (0, None, -1), (1, Some(-1), -2), (2, Some(2), 1)];
    let slices = ranges.map(|(start, end, step)| Slice::new(start, end, step));
    for a in slices {
        for b in slices {
            for c in slices {
                let (expected, view) = (array.slice(s![a, b, c]), tensor.slice([a, b, c]).unwrap());
                let flat: Vec<_> = expected.iter().copied().collect();
                assert_eq!(view.as_ndarray().unwrap(), expected.into_dyn());
                assert_eq!(view.to_vec().unwrap(), flat);
                assert_eq!(TensorView::from(expected).to_vec().unwrap(), flat);
                assert_eq!(view.as_slice().is_ok(), expected.is_standard_layout() || flat.is_empty());
            }
        }
    }
}

#[test]
fn writes_reach_only_the_slice() {
    let (mut array, mut expected) = (cube(), cube());
    let mut view = TensorViewMut::from(array.view_mut());
    view.slice_mut([Slice::new(0, None, -2), Slice::from(1..3)]).unwrap().as_ndarray_mut().unwrap().fill(-1);
    view.slice_mut([1..2, 0..4, 4..5]).unwrap().fill_zero().unwrap();
    expected.slice_mut(s![..;-2, 1..3, ..]).fill(-1);
    expected.slice_mut(s![1, .., 4]).fill(0);
    assert_eq!(array, expected);
}

#[test]
fn arrays_move_in_and_out_without_a_copy() {
    let array = cube();
    let address = array.as_ptr();
    let back = Tensor::from_ndarray(array).unwrap().into_ndarray().unwrap();
    assert_eq!((back.as_ptr(), back), (address, cube().into_dyn()));
}

#[test]
fn transposed_and_partial_arrays_keep_their_values() {
    let transposed = array![[1, 2], [3, 4]].reversed_axes();
    assert_eq!(Tensor::from_ndarray(transposed).unwrap().into_vec().unwrap(), [1, 3, 2, 4]);
    let middle = array![1, 2, 3, 4].slice_move(s![1..3]);
    assert_eq!(Tensor::from_ndarray(middle).unwrap().into_vec().unwrap(), [2, 3]);
}

#[test]
fn scalars_and_empty_tensors_work() {
    assert_eq!(Tensor::from_vec([], vec![7i64]).unwrap().to_vec().unwrap(), [7]);
    let empty = Tensor::<f64>::zeros([2, 0]).unwrap();
    assert_eq!(empty.as_ndarray().unwrap().shape(), [2, 0]);
    let full = Tensor::from_vec([2, 1], vec![1.0, 2.0]).unwrap();
    assert_eq!(Tensor::concat(&[&empty, &full], 1).unwrap().as_slice().unwrap(), [1.0, 2.0]);
}

#[test]
fn any_byte_makes_a_valid_bool() {
    let tensor = DynTensor::from_bytes(DType::Bool, [3], &[0, 1, 200]).unwrap();
    assert_eq!(tensor.as_bytes().unwrap(), [0, 1, 1]);
}

#[test]
fn mistakes_are_errors() {
    let matrix = || Tensor::<f32>::zeros([2, 3]).unwrap();
    let mistakes = [
        Tensor::from_vec([2, 2], vec![0u8; 3]).map(drop),
        DynTensor::from_bytes(DType::F32, [1], &[0; 3]).map(drop),
        matrix().into_dyn().downcast::<i32>().map(drop),
        matrix().reshape([4]).map(drop),
        matrix().slice([0..1, 0..4]).map(drop),
        matrix().slice([0..1, 0..1, 0..1]).map(drop),
        matrix().slice([Slice { start: isize::MIN, end: None, step: 1 }]).map(drop),
        matrix().slice([Slice { start: 0, end: None, step: 0 }]).map(drop),
        matrix().slice([0..2, 0..1]).unwrap().reshaped([2]).map(drop),
        matrix().copy_from(&Tensor::<f32>::zeros([3, 2]).unwrap()),
        matrix().copy_from(&Tensor::<i32>::zeros([2, 3]).unwrap()),
        Tensor::concat(&[&matrix(), &matrix()], 2).map(drop),
        Tensor::concat(&[&matrix(), &Tensor::zeros([2, 4]).unwrap()], 0).map(drop),
        Tensor::<f32>::concat(&[], 0).map(drop),
    ];
    for (index, result) in mistakes.into_iter().enumerate() {
        assert_eq!(result.map_err(|error| error.kind()), Err(ErrorKind::InvalidArgument), "mistake {index}");
    }
}

#[test]
fn impossible_sizes_are_errors() {
    let one = array![1.0f64];
    let broadcast = TensorView::from(one.broadcast(usize::MAX / 4).unwrap());
    assert_eq!(broadcast.to_vec().unwrap_err().kind(), ErrorKind::OutOfMemory);
    for shape in [[usize::MAX, 2, 1], [0, usize::MAX, 2], [1 << 20; 3]] {
        assert_eq!(DynTensor::new(DType::F32, shape, Memory::Host).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}
