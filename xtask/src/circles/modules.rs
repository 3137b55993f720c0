//! What each module of a crate defines, imports and mentions.
//!
//! Works on tokens and not on syntax, so that it sees into macros too.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::path::Path;

use anyhow::{Result, anyhow};
use proc_macro2::token_stream::IntoIter;
use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

/// The keywords that come before the name of an item.
const ITEMS: [&str; 8] = ["const", "enum", "fn", "static", "struct", "trait", "type", "union"];

/// The parts of a path such as `super::error::Error`.
pub type Segments = Vec<String>;
/// By their paths from the crate's root.
pub type Modules = BTreeMap<Segments, Module>;
type Tokens = Peekable<IntoIter>;

#[derive(Default)]
pub struct Module {
    pub file: String,
    pub defined: BTreeSet<String>,
    /// By the name that each gets here. Re-exports are among them.
    pub imports: BTreeMap<String, Segments>,
    pub globs: Vec<Segments>,
    /// Every path in its code, and those of its private imports.
    pub mentioned: BTreeSet<Segments>,
    /// The words that it hands to a macro in an item's place. They may name its child modules.
    pub listed: BTreeSet<String>,
}

/// Adds the modules of a file, which is named from the crate's `src` on.
pub fn read(file: &str, text: &str, modules: &mut Modules) -> Result<()> {
    let mut path: Segments =
        Path::new(file).with_extension("").iter().map(|it| it.to_string_lossy().into()).collect();
    if matches!(file, "lib.rs" | "main.rs") || file.ends_with("/mod.rs") {
        path.pop();
    }
    let tokens = text.parse().map_err(|cause| anyhow!("{file}: {cause}"))?;
    read_module(file, path, tokens, modules);
    Ok(())
}

fn read_module(file: &str, path: Segments, tokens: TokenStream, modules: &mut Modules) {
    let mut module = Module { file: file.into(), ..Module::default() };
    for (name, body) in module.scan(tokens, true) {
        read_module(file, [&path[..], &[name]].concat(), body, modules);
    }
    modules.insert(path, module);
}

impl Module {
    /// Returns the inline modules that it finds.
    fn scan(&mut self, tokens: TokenStream, is_top_level: bool) -> Vec<(String, TokenStream)> {
        let mut tokens = tokens.into_iter().peekable();
        let mut inline_modules = Vec::new();
        // What stands before the present token in its item: attributes and visibility.
        let (mut is_public, mut is_test) = (false, false);
        while let Some(token) = tokens.next() {
            match token {
                TokenTree::Punct(mark) => match mark.as_char() {
                    '#' => {
                        let attribute = take_group(&mut tokens, Delimiter::Bracket);
                        is_test |= attribute.is_some_and(|it| it.to_string() == "cfg (test)");
                        continue;
                    }
                    // Fields, methods and macros' variables are no paths.
                    '.' | '$' if mark.spacing() == Spacing::Alone => {
                        tokens
                            .next_if(|it| matches!(it, TokenTree::Ident(name) if name != "crate"));
                    }
                    '!' if is_top_level => {
                        if let Some(TokenTree::Group(list)) = tokens.peek() {
                            self.listed.extend(list.stream().into_iter().map(|it| it.to_string()));
                        }
                    }
                    '.' => _ = take_mark(&mut tokens, '.'),
                    _ => {}
                },
                TokenTree::Ident(word) if word == "pub" => {
                    take_group(&mut tokens, Delimiter::Parenthesis);
                    is_public = true;
                    continue;
                }
                TokenTree::Ident(word) if word == "use" => self.import(&mut tokens, &[], is_public),
                TokenTree::Ident(word) if word == "mod" => {
                    let name = take_word(&mut tokens);
                    let body = take_group(&mut tokens, Delimiter::Brace);
                    inline_modules.extend(name.zip(body).filter(|_| !is_test));
                }
                TokenTree::Ident(word) if ITEMS.iter().any(|item| word == item) => {
                    if let Some(TokenTree::Ident(name)) = tokens.peek().filter(|_| is_top_level) {
                        self.defined.insert(name.to_string());
                    }
                }
                TokenTree::Ident(word) => {
                    let mut path = vec![word.to_string()];
                    while take_separator(&mut tokens) {
                        path.extend(take_word(&mut tokens));
                    }
                    self.mentioned.insert(path);
                }
                TokenTree::Group(group) => inline_modules.extend(self.scan(group.stream(), false)),
                TokenTree::Literal(_) => {}
            }
            (is_public, is_test) = (false, false);
        }
        inline_modules
    }

    /// Reads one tree of a `use`, such as `a::{b, c as d, e::*}`.
    fn import(&mut self, tokens: &mut Tokens, prefix: &[String], is_public: bool) {
        let mut path = prefix.to_vec();
        while let Some(word) = take_word(tokens) {
            if word != "self" || path.is_empty() {
                path.push(word);
            }
            if !take_separator(tokens) {
                let alias = take_word(tokens).and_then(|_as| take_word(tokens));
                if !is_public {
                    self.mentioned.insert(path.clone());
                }
                self.imports.insert(alias.unwrap_or(path[path.len() - 1].clone()), path);
                return;
            }
        }
        if take_mark(tokens, '*') {
            self.globs.push(path);
        } else if let Some(list) = take_group(tokens, Delimiter::Brace) {
            let mut list = list.into_iter().peekable();
            self.import(&mut list, &path, is_public);
            while take_mark(&mut list, ',') {
                self.import(&mut list, &path, is_public);
            }
        }
    }
}

fn take_word(tokens: &mut Tokens) -> Option<String> {
    tokens.next_if(|token| matches!(token, TokenTree::Ident(_))).map(|word| word.to_string())
}

fn take_mark(tokens: &mut Tokens, wanted: char) -> bool {
    tokens
        .next_if(|token| matches!(token, TokenTree::Punct(it) if it.as_char() == wanted))
        .is_some()
}

/// `::`
fn take_separator(tokens: &mut Tokens) -> bool {
    take_mark(tokens, ':') && take_mark(tokens, ':')
}

fn take_group(tokens: &mut Tokens, delimiter: Delimiter) -> Option<TokenStream> {
    match tokens.next_if(|it| matches!(it, TokenTree::Group(it) if it.delimiter() == delimiter))? {
        TokenTree::Group(group) => Some(group.stream()),
        _ => None,
    }
}
