//! Gives one id to all sites, regions, functions, build ids, cgroups and kinds of kernel memory that
//! are alike.

use hmtt_protocol::event::{NameId, StackFrame, StackId};
use rustc_hash::FxHashMap;

use crate::names::{
    BuildId, Catalogue, CgroupId, FunctionId, MappingId, NestId, RegionId, SiteId, Stack, kernel,
};

#[derive(Default)]
pub(super) struct Numbering {
    /// By module and name.
    sites: FxHashMap<(String, String), SiteId>,
    regions: FxHashMap<String, RegionId>,
    nests: FxHashMap<(RegionId, Option<NestId>), NestId>,
    functions: FxHashMap<String, FunctionId>,
    function_of_stack: FxHashMap<StackId, FunctionId>,
    build_ids: FxHashMap<Vec<u8>, BuildId>,
    cgroups: FxHashMap<String, CgroupId>,
    kernel_names: FxHashMap<String, MappingId>,
}

/// Appends `value`, and returns its index.
fn append<T>(list: &mut Vec<T>, value: T) -> usize {
    list.push(value);
    list.len() - 1
}

impl Numbering {
    pub fn stack(&mut self, names: &mut Catalogue, id: StackId, frames: &[StackFrame], site: u16) {
        let skip = usize::from(site).min(frames.len().saturating_sub(1));
        let site = frames.get(skip).map(|frame| {
            let key = (frame.module.clone(), Catalogue::frame_name(frame));
            let new = || SiteId::from_index(append(&mut names.sites, frame.clone()));
            *self.sites.entry(key).or_insert_with(new)
        });
        names.stacks.insert(id, Stack { frames: frames.into(), skip, site });
    }

    pub fn region(
        &mut self,
        names: &mut Catalogue,
        name: NameId,
        outer: Option<NestId>,
    ) -> (RegionId, NestId) {
        let known = self.regions.entry(names.name(name).into());
        let region = *known.or_insert_with_key(|name| {
            RegionId::from_index(append(&mut names.regions, name.clone()))
        });
        let new = || NestId::from_index(append(&mut names.nests, (region, outer)));
        (region, *self.nests.entry((region, outer)).or_insert_with(new))
    }

    pub fn function(&mut self, names: &mut Catalogue, stack: StackId) -> FunctionId {
        *self.function_of_stack.entry(stack).or_insert_with(|| {
            let frame = names.stack(stack).and_then(|stack| stack.frames.first());
            let name = frame.and_then(|frame| frame.function.clone());
            let known = self.functions.entry(name.unwrap_or_else(|| names.stack_name(stack)));
            *known.or_insert_with_key(|name| {
                FunctionId::from_index(append(&mut names.functions, name.clone()))
            })
        })
    }

    pub fn build_id(&mut self, names: &mut Catalogue, bytes: &[u8]) -> BuildId {
        let new = || BuildId::from_index(append(&mut names.build_ids, bytes.into()));
        *self.build_ids.entry(bytes.into()).or_insert_with(new)
    }

    pub fn cgroup(&mut self, names: &mut Catalogue, path: &str) -> CgroupId {
        let new = || CgroupId::from_index(append(&mut names.cgroups, path.into()));
        *self.cgroups.entry(path.into()).or_insert_with(new)
    }

    pub fn kernel_kind(&mut self, names: &mut Catalogue, kind: &str) -> MappingId {
        self.kernel_name(names, &format!("[{kind}]"))
    }

    pub fn kernel_name(&mut self, names: &mut Catalogue, name: &str) -> MappingId {
        let given = kernel::NAMES.iter().position(|it| *it == name).map(MappingId::from_index);
        let new = || given.unwrap_or_else(|| names.add_mapping(None, name));
        *self.kernel_names.entry(name.into()).or_insert_with(new)
    }
}
