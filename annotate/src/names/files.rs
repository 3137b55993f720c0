//! The mapped files of code, and what the capture says of their instructions.

use hmtt_protocol::event::{FileKey, TypeIndex};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::compiled::{CodeName, CompiledCode};
use super::ids::FileId;

/// A place in the code that a row stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// Of the row.
    pub name: String,
    pub file: FileId,
    pub function: Option<String>,
    /// The path of the source file, and the line.
    pub source: Option<(String, u32)>,
}

#[derive(Serialize, Deserialize)]
pub struct File {
    pub key: FileKey,
    /// When it was last written, in nanoseconds since 1970.
    pub modified_ns: Option<i64>,
    /// By offset. Their numbers count into [`Files::texts`] and the catalogue's types.
    pub(crate) instructions: FxHashMap<u64, hmtt_protocol::event::Instruction>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Files {
    pub list: Vec<File>,
    pub texts: Vec<String>,
    pub kernel: Option<FileId>,
    pub compiled: CompiledCode,
    /// Why some names are missing, a sentence each.
    pub flaws: Vec<String>,
}

fn base(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Files {
    pub fn member(&self, file: FileId, offset: u64) -> Option<(TypeIndex, u64)> {
        self.list[file.index()].instructions.get(&offset)?.member
    }

    /// `main`, or else the file's name.
    pub fn symbol(&self, id: FileId, offset: u64) -> Place {
        let file = &self.list[id.index()];
        let symbol = file.instructions.get(&offset).and_then(|it| it.symbol);
        let function = symbol.map(|number| self.texts[number as usize].clone());
        let name = match (&function, file.key.is_kernel()) {
            (Some(function), true) => format!("[kernel] {function}"),
            (Some(function), false) => function.clone(),
            (None, _) => format!("{} [no symbol]", base(&file.key.path)),
        };
        Place { name, file: id, function, source: None }
    }

    /// Of code that lies in no file, as [`Self::line`] or else [`Self::symbol`] would name it.
    pub fn compiled(&self, own: CodeName, has_line: bool) -> Option<Place> {
        let text = |number: u32| self.texts[number as usize].clone();
        let function = text(if has_line { own.function } else { own.symbol });
        let source = own.source.filter(|_| has_line).map(|(path, line)| (text(path), line));
        let name = match &source {
            Some((path, line)) => format!("{function} ({}:{line})", base(path)),
            None => function.clone(),
        };
        Some(Place { name, file: self.compiled.file?, function: Some(function), source })
    }

    /// `main (walk.c:31)`, or as much of it as is known: `main (walk+0x11a9)`, `walk+0x11a9`.
    pub fn line(&self, id: FileId, offset: u64) -> Place {
        let file = &self.list[id.index()];
        if file.key.is_kernel() {
            return self.symbol(id, offset);
        }
        let known = file.instructions.get(&offset).copied().unwrap_or_default();
        let text = |number: u32| self.texts[number as usize].clone();
        let source = known.source.map(|(path, line)| (text(path), line));
        let place = match &source {
            Some((path, line)) => format!("{}:{line}", base(path)),
            None => format!("{}+{offset:#x}", base(&file.key.path)),
        };
        let function = known.function.or(known.symbol).map(text);
        let name = function.as_ref().map_or(place.clone(), |it| format!("{it} ({place})"));
        Place { name, file: id, function, source }
    }
}
