//! Each file reads one family of operators, and lists them in its `OPERATORS`.

mod attention;
mod colour;
mod common;
mod conv;
mod conv_variants;
mod elemwise;
mod filter;
mod generate;
mod indexing;
mod linalg;
mod multi_type;
mod norm;
mod pool;
mod random;
mod recurrent;
mod reduce;
mod region;
mod relayout;
mod resize;
mod selection;
mod shape;
mod warp;

use super::spec::Spec;

pub(super) const FAMILIES: &[&[Spec]] = &[
    attention::OPERATORS,
    colour::OPERATORS,
    conv::OPERATORS,
    conv_variants::OPERATORS,
    elemwise::OPERATORS,
    filter::OPERATORS,
    generate::OPERATORS,
    indexing::OPERATORS,
    linalg::OPERATORS,
    multi_type::OPERATORS,
    norm::OPERATORS,
    pool::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    region::OPERATORS,
    relayout::OPERATORS,
    resize::OPERATORS,
    selection::OPERATORS,
    shape::OPERATORS,
    warp::OPERATORS,
];
