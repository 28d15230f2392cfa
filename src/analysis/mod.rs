//! Answers about whole files and trees, as values that the commands render.

pub mod images;
pub mod inventory;
pub mod snapshot;
