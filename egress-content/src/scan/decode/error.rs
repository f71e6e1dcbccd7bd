//! Why something cannot be decoded.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("its content coding is not one of gzip, deflate, br and zstd, or it has more than four")]
    UnknownCoding,
    #[error("its compressed data is damaged")]
    Damaged,
    #[error("its compressed data ends early")]
    Truncated,
    #[error("it is too large once decompressed")]
    TooLarge,
    #[error("its encodings are nested too deeply")]
    TooDeep,
    #[error("it holds {0} data that cannot be opened")]
    Unsupported(&'static str),
}
