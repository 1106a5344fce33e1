#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DType {
    F32,
    F16,
    I32,
    I16,
    I8,
    U8,
}
#[derive(Clone, Debug, Default)]
pub struct Limits;
pub struct Program;
#[derive(Debug)]
pub struct Error(pub String);
pub type Result<T> = std::result::Result<T, Error>;
impl Error {
    pub fn invalid_model(m: impl Into<String>) -> Self {
        Self(m.into())
    }
    pub fn invalid_argument(m: impl Into<String>) -> Self {
        Self(m.into())
    }
    pub fn unsupported(m: impl Into<String>) -> Self {
        Self(m.into())
    }
    pub fn out_of_memory(m: impl Into<String>) -> Self {
        Self(m.into())
    }
    pub fn context(self, m: impl std::fmt::Display) -> Self {
        Self(format!("{m}: {}", self.0))
    }
}
