//! Numbers for processes, mappings, objects and the like, and what each number stands for.

mod catalogue;
mod compiled;
mod files;
mod group;
mod ids;
mod kernel_variables;
mod label;
mod object_table;
mod terms;
mod types;
mod unfollowed;

pub use catalogue::{Catalogue, MappingInfo, Process, Stack, Thread};
pub(crate) use catalogue::{Sampled, kernel};
pub(crate) use compiled::CodeName;
pub use files::{File, Place};
pub(crate) use group::Term;
pub use group::{Group, Source};
pub(crate) use ids::NestId;
pub use ids::{
    BuildId, CgroupId, FileId, FunctionId, MappingId, ObjectId, OwnerId, ProcessId, ProgramId,
    RegionId, SiteId, TermId, ThreadId, VariableId,
};
pub use label::Label;
pub use object_table::Object;
pub(crate) use object_table::ObjectTable;
pub use types::Field;
pub(crate) use types::Path;
pub use unfollowed::{UnfollowedGroup, UnfollowedGroups};
