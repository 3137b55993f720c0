#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("NOT BUILT YET")]
    NotBuilt,
}
