//! Takes in what events say of files: their layout, variables, types and instructions.

use hmtt_protocol::Cycles;
use hmtt_protocol::event::{
    Code, Compiled, CompiledPiece, Elements, FileKey, Image, Instruction, NameId, Shape,
    StackFrame, StackId, Type, TypeIndex, Types,
};
use rustc_hash::FxHashMap;

use super::numbering::Numbering;
use crate::names::{Catalogue, File, FileId, ProcessId};

const MOST_FLAWS: usize = 100;

/// What an object that no event allocates goes by.
#[derive(Clone, Copy)]
pub(super) struct Title {
    pub stack: StackId,
    pub name: NameId,
}

#[derive(Default)]
pub(super) struct Layout {
    /// Without its variables.
    pub image: Image,
    /// Each with its address and its size, in order.
    pub variables: Vec<(u64, u64, Title)>,
}

#[derive(Default)]
pub(super) struct Descriptions {
    files: FxHashMap<FileKey, FileId>,
    layouts: FxHashMap<FileId, Layout>,
    types: FxHashMap<Type, TypeIndex>,
    texts: FxHashMap<String, u32>,
    /// The stacks of `[stack]` and its like.
    kinds: FxHashMap<&'static str, StackId>,
    titles: u32,
}

impl Descriptions {
    pub fn file(&mut self, names: &mut Catalogue, key: FileKey) -> FileId {
        *self.files.entry(key).or_insert_with_key(|key| {
            let (id, modified_ns) =
                (FileId::from_index(names.files.list.len()), key.version.map(|it| it.modified_ns));
            names.files.list.push(File {
                key: key.clone(),
                modified_ns,
                instructions: FxHashMap::default(),
            });
            names.files.kernel = names.files.kernel.or(key.is_kernel().then_some(id));
            id
        })
    }

    pub fn layout(&self, file: FileId) -> Option<&Layout> {
        self.layouts.get(&file)
    }

    /// Counts down, as the daemon's numbers count up.
    fn name(&mut self, names: &mut Catalogue, text: String) -> NameId {
        self.titles += 1;
        names.names.insert(NameId(u32::MAX - self.titles), text);
        NameId(u32::MAX - self.titles)
    }

    /// With a stack of one frame, which makes the name a site too.
    fn title(&mut self, names: &mut Catalogue, numbering: &mut Numbering, text: &str) -> Title {
        let name = self.name(names, text.into());
        let frame = StackFrame { function: Some(text.into()), ..StackFrame::default() };
        numbering.stack(names, StackId(name.0), &[frame], 0);
        Title { stack: StackId(name.0), name }
    }

    /// `[stack] thread 7`, whose site is `[stack]`.
    pub fn of_thread(
        &mut self,
        names: &mut Catalogue,
        numbering: &mut Numbering,
        kind: &'static str,
        tid: u32,
    ) -> Title {
        let stack = self
            .kinds
            .get(kind)
            .copied()
            .unwrap_or_else(|| self.title(names, numbering, kind).stack);
        self.kinds.insert(kind, stack);
        Title { stack, name: self.name(names, format!("{kind} thread {tid}")) }
    }

    pub fn add_image(&mut self, names: &mut Catalogue, numbering: &mut Numbering, image: &Image) {
        let file = self.file(names, image.file.clone());
        let mut variables = self.layouts.remove(&file).unwrap_or_default().variables;
        for variable in &image.variables {
            if variables
                .last()
                .is_none_or(|(start, size, _)| start.saturating_add(*size) <= variable.address)
            {
                variables.push((
                    variable.address,
                    variable.size,
                    self.title(names, numbering, &variable.name),
                ));
            }
        }
        self.layouts.insert(
            file,
            Layout { image: Image { variables: Vec::new(), ..image.clone() }, variables },
        );
    }

    pub fn add_types(&mut self, names: &mut Catalogue, event: &Types) {
        note(names, event.flaw.as_ref());
        let indices = self.adopt(names, &event.types);
        let layout = self.files.get(&event.file).and_then(|file| self.layouts.get(file));
        let known = layout.map_or(&[][..], |layout| &layout.variables);
        let of_variables = event.variables.iter().filter_map(|&(address, element)| {
            let found = known.binary_search_by_key(&address, |(start, ..)| *start).ok()?;
            Some((
                known[found].2.stack,
                Elements { element, start: 0, may_repeat: false, is_inferred: false },
            ))
        });
        for (stack, mut own) in of_variables.chain(event.allocations.iter().copied()) {
            let Some(&index) = indices.get(own.element as usize) else { continue };
            own.element = index;
            while let Shape::Array { element } = names.types.list[own.element as usize].shape {
                own = Elements { element, may_repeat: true, ..own };
            }
            names.types.elements.insert(stack, own);
        }
    }

    pub fn add_code(&mut self, names: &mut Catalogue, code: &Code) {
        note(names, code.flaw.as_ref());
        let (file, types) = (self.file(names, code.file.clone()), self.adopt(names, &code.types));
        let texts = self.adopt_texts(names, &code.texts);
        let text = |number: u32| texts.get(number as usize).copied();
        let file = &mut names.files.list[file.index()];
        file.modified_ns = code.modified_ns.or(file.modified_ns);
        file.instructions.extend(code.instructions.iter().map(|it| {
            let own = Instruction {
                offset: it.offset,
                symbol: it.symbol.and_then(text),
                function: it.function.and_then(text),
                source: it.source.and_then(|(path, line)| Some((text(path)?, line))),
                member: it
                    .member
                    .and_then(|(index, offset)| Some((*types.get(index as usize)?, offset))),
            };
            (it.offset, own)
        }));
    }

    pub fn add_compiled(
        &mut self,
        names: &mut Catalogue,
        code: &Compiled,
        process: ProcessId,
        told: Option<Cycles>,
    ) {
        let key = FileKey { path: "[compiled code]".into(), ..FileKey::default() };
        names.files.compiled.file = Some(self.file(names, key));
        let texts = self.adopt_texts(names, &code.texts);
        let text = |number: u32| texts.get(number as usize).copied();
        let pieces = code.pieces.iter().filter_map(|it| {
            let source = it.source.and_then(|(path, line)| Some((text(path)?, line)));
            Some(CompiledPiece {
                symbol: text(it.symbol)?,
                function: text(it.function)?,
                source,
                ..*it
            })
        });
        pieces.for_each(|piece| names.files.compiled.add(process, piece, told));
    }

    /// Their numbers in the catalogue.
    fn adopt_texts(&mut self, names: &mut Catalogue, texts: &[String]) -> Vec<u32> {
        let number = |text: &String| {
            *self.texts.entry(text.clone()).or_insert_with(|| {
                names.files.texts.push(text.clone());
                names.files.texts.len() as u32 - 1
            })
        };
        texts.iter().map(number).collect()
    }

    /// Their indices in the catalogue, up to the first that refers to a later one.
    fn adopt(&mut self, names: &mut Catalogue, types: &[Type]) -> Vec<TypeIndex> {
        let mut indices: Vec<TypeIndex> = Vec::new();
        for mut own in types.iter().cloned() {
            let adopt =
                |index: &mut TypeIndex| indices.get(*index as usize).map(|&known| *index = known);
            let is_sound = match &mut own.shape {
                Shape::Plain => Some(()),
                Shape::Array { element } => adopt(element),
                Shape::Members { members, .. } => {
                    members.iter_mut().try_for_each(|it| adopt(&mut it.of))
                }
            };
            if is_sound.is_none() {
                break;
            }
            indices.push(*self.types.entry(own).or_insert_with_key(|own| {
                names.types.list.push(own.clone());
                names.types.list.len() as TypeIndex - 1
            }));
        }
        indices
    }
}

fn note(names: &mut Catalogue, flaw: Option<&String>) {
    let flaws = &mut names.files.flaws;
    if let Some(flaw) = flaw.filter(|flaw| flaws.len() < MOST_FLAWS && !flaws.contains(flaw)) {
        flaws.push(flaw.clone());
        names.notice(flaw);
    }
}
