//! Which heap object a read went to, and from which site that came.

use hmtt_annotate::{Access, Catalogue, Class, ObjectId, ProcessId, SiteId};
use hmtt_protocol::{PAGE_SIZE, VirtAddr};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::accuracy::Verdict;
use crate::facts::{Held, Legend, Object};

/// A stack may begin outside a function such as `strdup`, within which the witness sees the allocator's call.
const UNSEEN_CALLS: usize = 3;

/// `None` where the witness could not judge.
pub struct Verdicts {
    pub object: Option<Verdict>,
    pub site: Option<Verdict>,
}

pub struct ObjectJudge<'a> {
    catalogue: &'a Catalogue,
    /// For each list of callers in the legend, the sites that lie in it.
    sites: Vec<Vec<SiteId>>,
    heap_sites: FxHashSet<SiteId>,
    /// By the place of an object, the last true one there, and the answer that it got.
    pairs: FxHashMap<(ProcessId, VirtAddr), (u32, ObjectId)>,
}

impl<'a> ObjectJudge<'a> {
    /// The capture's stacks serve only as a dictionary: which return addresses have which name.
    pub fn new(catalogue: &'a Catalogue, legend: &Legend) -> Self {
        let mut by_calls = FxHashMap::<Vec<u16>, Vec<SiteId>>::default();
        for stack in catalogue.stacks() {
            let Some(site) = stack.site else { continue };
            // Inlined calls share an address.
            let frames = stack.frames[..=stack.skip].chunk_by(|a, b| a.address == b.address);
            let calls = frames.map(|same| (same[0].address.0 % PAGE_SIZE) as u16);
            by_calls.entry(calls.collect()).or_default().push(site);
        }
        let sites_in = |calls: &Vec<u16>| {
            let starts = (0..calls.len().min(UNSEEN_CALLS + 1)).map(|skipped| &calls[skipped..]);
            let lists = starts.flat_map(|calls| {
                (1..=calls.len()).filter_map(|depth| by_calls.get(&calls[..depth]))
            });
            Vec::from_iter(FxHashSet::from_iter(lists.flatten().copied()))
        };
        let sites = Vec::from_iter(legend.calls.iter().map(sites_in));
        let heap_sites = sites.iter().flatten().copied().collect();
        Self { catalogue, sites, heap_sites, pairs: FxHashMap::default() }
    }

    /// `None` where neither the truth nor the answer speaks of the heap.
    pub fn judge(&mut self, access: &Access, held: Held) -> Option<Verdicts> {
        let both = |verdict| Some(Verdicts { object: verdict, site: verdict });
        let named = access.object.map(|id| (id, self.catalogue.object(id)));
        let names_heap = match named {
            Some((_, object)) => object.is_from_heap,
            None => access.site.is_some_and(|site| self.heap_sites.contains(&site)),
        };
        let truth = match held {
            Held::By { object, .. } => object,
            _ if !names_heap => return None,
            Held::Unseen => return both(None),
            Held::Nothing if named.is_some() => return both(Some(Verdict::Wrong)),
            Held::Nothing => {
                return Some(Verdicts {
                    object: Some(Verdict::Ambiguous),
                    site: Some(Verdict::Wrong),
                });
            }
        };
        let is_true_site =
            |site| self.sites.get(truth.calls).is_some_and(|all| all.contains(&site));
        let site =
            access.site.map(|it| if is_true_site(it) { Verdict::Right } else { Verdict::Wrong });
        // The witness sees native calls alone.
        let is_native = access.site.is_none_or(|it| self.catalogue.site(it).authorship().is_none());
        let site = Some(site).filter(|_| is_native);
        match named {
            // The program has named it, or handed it out of a pool. The witness sees neither.
            Some((_, object)) if !object.is_from_heap && lies_within(&object, truth) => both(None),
            Some((id, object)) => {
                let is_same = (object.vaddr, object.size) == (truth.start, truth.size)
                    && access.process.is_none_or(|user| {
                        self.keeps_pairs((user, truth.start), (truth.number, id))
                    });
                let verdict = if is_same { Verdict::Right } else { Verdict::Wrong };
                Some(Verdicts {
                    object: Some(verdict),
                    site: site.map(|it| it.unwrap_or(Verdict::Unknown)),
                })
            }
            None if access.site.is_some() => {
                Some(Verdicts { object: Some(Verdict::Ambiguous), site: site.flatten() })
            }
            None if access.unsure.object() => both(Some(Verdict::Ambiguous)),
            None if access.class == Class::Ambiguous && access.mapping.is_none() => {
                both(Some(Verdict::Ambiguous))
            }
            None if access.class == Class::Unknown || self.is_unfollowed(access) => {
                both(Some(Verdict::Unknown))
            }
            None => both(Some(Verdict::Wrong)),
        }
    }

    fn is_unfollowed(&self, access: &Access) -> bool {
        access.process.is_some_and(|process| self.catalogue.process(process).is_unfollowed)
    }

    /// Allocators hand out the same bytes again and again. So the answer must change when the true object does.
    fn keeps_pairs(
        &mut self,
        place: (ProcessId, VirtAddr),
        (truth, answer): (u32, ObjectId),
    ) -> bool {
        let last = self.pairs.entry(place).or_insert((truth, answer));
        if (last.0 == truth) != (last.1 == answer) {
            return false;
        }
        *last = (truth, answer);
        true
    }
}

fn lies_within(inner: &hmtt_annotate::Object, outer: Object) -> bool {
    outer.start <= inner.vaddr && inner.vaddr.0 + inner.size <= outer.start.0 + outer.size
}
