//! Numbers for processes, mappings, objects and the like, and what each number stands for.

mod catalogue;
mod ids;
mod object_table;
mod unfollowed;

pub(crate) use catalogue::kernel;
pub use catalogue::{Catalogue, MappingInfo, Process, Stack, Thread};
pub(crate) use ids::NestId;
pub use ids::{
    BuildId, CgroupId, FunctionId, MappingId, ObjectId, OwnerId, ProcessId, RegionId, SiteId,
    ThreadId,
};
pub use object_table::Object;
pub(crate) use object_table::ObjectTable;
pub use unfollowed::{UnfollowedGroup, UnfollowedGroups};
