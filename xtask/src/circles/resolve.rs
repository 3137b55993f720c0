//! Follows a path through modules, imports and globs to the file that defines what it names.

use super::modules::{Modules, Segments};

enum Target {
    Module(Segments),
    /// With the module that defines it.
    Item(Segments),
}

pub struct Resolver<'a> {
    modules: &'a Modules,
    /// The look-ups under way, as imports and globs may lead back to where they began.
    open: Vec<(Segments, String)>,
}

impl<'a> Resolver<'a> {
    pub fn new(modules: &'a Modules) -> Self {
        Self { modules, open: Vec::new() }
    }

    /// `None` for a module, a local name, and anything of another crate.
    pub fn file_of(&mut self, from: &[String], path: &[String]) -> Option<&'a str> {
        match self.follow(from, path, false)? {
            Target::Item(module) => Some(&self.modules.get(&module)?.file),
            Target::Module(_) => None,
        }
    }

    fn follow(&mut self, from: &[String], path: &[String], wants_module: bool) -> Option<Target> {
        let mut module = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ => match self.look_up(&module, name, wants_module || index + 1 < path.len()) {
                    Some(Target::Module(inner)) => module = inner,
                    Some(item) => return Some(item),
                    None if index == 0 => return None,
                    None => {
                        return self
                            .is_made_by_macro(&module, name)
                            .then_some(Target::Item(module));
                    }
                },
            }
        }
        Some(Target::Module(module))
    }

    /// For a name that the module must have, although it was not found there.
    fn is_made_by_macro(&self, module: &[String], name: &str) -> bool {
        let here = self.modules.get(module);
        here.is_some_and(|here| here.globs.is_empty() && !here.imports.contains_key(name))
    }

    /// A module and a function can share a name, and then `wants_module` decides.
    fn look_up(&mut self, module: &[String], name: &str, wants_module: bool) -> Option<Target> {
        let child = [module, &[name.into()]].concat();
        let child = self.modules.contains_key(&child).then_some(Target::Module(child));
        let here = self.modules.get(module)?;
        let question = (module.to_vec(), name.to_owned());
        if wants_module && child.is_some() || self.open.contains(&question) {
            return child;
        }
        if here.defined.contains(name) {
            return Some(Target::Item(module.into()));
        }
        self.open.push(question);
        let found = match here.imports.get(name) {
            Some(path) => self.follow(module, path, wants_module),
            None => child.or_else(|| {
                here.globs.iter().find_map(|glob| self.in_glob(module, glob, name, wants_module))
            }),
        };
        self.open.pop();
        found
    }

    fn in_glob(
        &mut self,
        from: &[String],
        glob: &[String],
        name: &str,
        wants_module: bool,
    ) -> Option<Target> {
        match self.follow(from, glob, true)? {
            Target::Module(source) => self.look_up(&source, name, wants_module),
            // The variants of an enum.
            Target::Item(_) => None,
        }
    }
}
