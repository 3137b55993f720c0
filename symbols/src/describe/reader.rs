//! Reads debug information on a thread of its own, since a large program's takes many seconds.

use std::collections::BTreeSet;
use std::ops::ControlFlow::Break;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use hmtt_protocol::event::{Code, Elements, FileKey, ProgramEvent, StackId, Types};
use rustc_hash::FxHashMap;

use super::code;
use crate::debug_info::DebugInfo;
use crate::site::is_runtime;
use crate::types::{Export, Program, Search};
use crate::{Identity, Module, Servers, Symbols};

/// Past this many, what was read of modules is forgotten, which bounds the memory.
const MOST_PROGRAMS: usize = 16;
const MOST_VARIABLES: usize = 1 << 16;

/// One frame of a stack.
pub struct Call {
    pub module: Option<Arc<Module>>,
    pub offset: u64,
    /// By its name, it hands the object on as it is.
    pub is_allocator: bool,
}

pub enum Job {
    Variables(Arc<Module>, FileKey, Vec<u64>),
    Allocation(StackId, Vec<Call>),
    Code(Arc<Module>, FileKey, BTreeSet<u64>),
}

/// The thread ends when the sender is dropped and its jobs are done.
pub fn start(servers: Option<Arc<Servers>>) -> Option<(Sender<Job>, Receiver<ProgramEvent>)> {
    let ((jobs, waiting), (done, events)) = (mpsc::channel(), mpsc::channel());
    let work = move || {
        let mut reader = Reader { programs: FxHashMap::default(), servers };
        waiting.into_iter().flat_map(|job| reader.run(job)).try_for_each(|event| done.send(event))
    };
    thread::Builder::new().name("symbols".into()).spawn(work).ok()?;
    Some((jobs, events))
}

struct Reader {
    programs: FxHashMap<Identity, Option<Program>>,
    servers: Option<Arc<Servers>>,
}

impl Reader {
    fn run(&mut self, job: Job) -> Vec<ProgramEvent> {
        if self.programs.values().flatten().count() > MOST_PROGRAMS {
            self.programs.clear();
        }
        let types = |types| ProgramEvent::Types(Box::new(types));
        match job {
            Job::Variables(module, file, addresses) => {
                self.variables(&module, &file, addresses).into_iter().map(types).collect()
            }
            Job::Allocation(stack, calls) => {
                self.allocation(stack, &calls).into_iter().map(types).collect()
            }
            Job::Code(module, file, offsets) => {
                let events = self.code(&module, file, offsets).into_iter();
                events.map(|code| ProgramEvent::Code(Box::new(code))).collect()
            }
        }
    }

    /// The types of a runtime's own data would not help its users.
    fn program(&mut self, module: &Module) -> Option<&mut Program> {
        (!is_runtime(&module.path.to_string_lossy())).then_some(())?;
        let load = || Program::load(module, DebugInfo::of(module, self.servers.clone())?);
        self.programs.entry(module.identity.clone()).or_insert_with(load).as_mut()
    }

    fn variables(&mut self, module: &Module, file: &FileKey, addresses: Vec<u64>) -> Vec<Types> {
        let Some(program) = self.program(module) else { return Vec::new() };
        let (mut events, mut addresses) = (Vec::new(), addresses.into_iter().peekable());
        while addresses.peek().is_some() {
            let (mut types, mut variables) = (Export::default(), Vec::new());
            while let Some(address) =
                addresses.next_if(|_| !types.is_full() && variables.len() < MOST_VARIABLES)
            {
                let own =
                    program.type_of_variable(address).and_then(|it| types.add(&program.table, it));
                variables.extend(own.map(|index| (address, index)));
            }
            if !variables.is_empty() {
                events.push(Types {
                    file: file.clone(),
                    types: types.into_types(),
                    variables,
                    ..Types::default()
                });
            }
        }
        if program.is_damaged() {
            events.push(Types { flaw: Some(code::damage(file)), ..Types::default() });
        }
        events
    }

    fn allocation(&mut self, stack: StackId, calls: &[Call]) -> Option<Types> {
        // A type's number counts in its own module, so a search that has one stays there.
        let (mut search, mut last) = (Search::default(), None::<&Arc<Module>>);
        for Call { module, offset, is_allocator } in calls {
            let module = module.as_ref().filter(|it| search.found.is_none() || last == Some(it));
            match module.and_then(|module| self.program(module)?.caller(*offset, &mut search)) {
                Some(outcome) => {
                    last = module;
                    if let Break(found) = outcome {
                        search.found = found;
                        break;
                    }
                }
                None if *is_allocator => {}
                None => break,
            }
        }
        let (found, mut types) = (search.found?, Export::default());
        let element = types.add(&self.program(last?)?.table, found.element)?;
        let allocations = vec![(stack, Elements { element, ..found })];
        Some(Types { types: types.into_types(), allocations, ..Types::default() })
    }

    fn code(&mut self, module: &Module, file: FileKey, offsets: BTreeSet<u64>) -> Vec<Code> {
        let Some(mut symbols) = Symbols::load(module, self.servers.clone()) else {
            return vec![code::of_missing(file)];
        };
        let modified_ns = Some(module.identity.version.stored().modified_ns);
        let blank = Code { file, modified_ns, ..Code::default() };
        code::of_file(&blank, offsets, &mut symbols, self.program(module))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;
    use crate::open_regular;

    const PROGRAM: &str = "#include <stdlib.h>
        struct node { long key; struct node *next; union { int a; char b[3]; } as; } table[99];
        int main(int count, char **words) {
            struct node *first = malloc(count * sizeof *first);
            for (struct node *it = table[count].next = first; it; it = it->next) count += it->key;
            return count;
        }";

    #[test]
    fn damaged_debug_information_gives_no_panic() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.out");
        fs::write(folder.path().join("a.c"), PROGRAM).unwrap();
        let built = Command::new("cc").args(["-O2", "-g", "a.c"]).current_dir(&folder).status();
        assert!(built.unwrap().success());
        let describe = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            let module = Module::hold(open_regular(&path, |_| true)?, path.clone(), None)?;
            let (file, offsets) = (FileKey::default(), 0x1040..0x1100);
            let mut reader = Reader { programs: FxHashMap::default(), servers: None };
            let allocations = offsets.clone().filter_map(|offset| {
                let call = Call { module: Some(module.clone()), offset, is_allocator: false };
                reader.allocation(StackId(1), &[call])
            });
            let allocations = allocations.count();
            let variables = reader.variables(&module, &file, (0x4000..0x4100).collect());
            let code = reader.code(&module, file, offsets.collect());
            let instructions = code.iter().flat_map(|it| &it.instructions);
            Some([allocations, variables.len(), instructions.flat_map(|it| it.member).count()])
        };
        let whole = fs::read(&path).unwrap();
        let found = describe(&whole).unwrap();
        assert!(!found.contains(&0), "{found:?}");

        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let mut bytes = whole.clone();
            // The debug information follows the data.
            (0..6).for_each(|_| bytes[random.usize(0x3000..whole.len())] = random.u8(..));
            describe(&bytes);
        }
    }
}
