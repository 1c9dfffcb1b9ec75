//! Finds a crate's `#[gate(infallible)]` functions in its sources, without compiling them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use crate::limits::{MAX_SOURCE_BYTES, MAX_SOURCE_FILES};
use crate::{Error, format_size};

/// Where the files of the modules declared in some tokens lie (the Rust Reference, "Modules").
#[derive(Clone)]
struct Scope {
    /// What a `#[path]` is relative to.
    paths: PathBuf,
    /// Where `mod NAME;` looks.
    modules: PathBuf,
}

/// What the attributes before an item have said.
#[derive(Default)]
struct Attributes {
    infallible: bool,
    test_only: bool,
    path: Option<String>,
}

#[derive(Default)]
struct Search {
    /// A list, not recursion, so that no depth of brackets can overflow the stack.
    pending: Vec<(TokenStream, Scope)>,
    seen: BTreeSet<PathBuf>,
    read_bytes: u64,
    gates: BTreeSet<String>,
}

/// The names of those in the crate that begins at `root_file`, sorted.
pub(crate) fn gates(root_file: &Path) -> Result<Vec<String>, Error> {
    let mut search = Search::default();
    search.open(root_file, None)?;
    while let Some((tokens, scope)) = search.pending.pop() {
        search.scan(tokens, &scope)?;
    }
    Ok(search.gates.into_iter().collect())
}

impl Search {
    /// Queues a file whose modules lie in `modules`, or else beside it. A missing file is left for
    /// the compiler to report, as its module may be configured out.
    fn open(&mut self, file: &Path, modules: Option<PathBuf>) -> Result<(), Error> {
        let Some(canonical) = file.canonicalize().ok().filter(|file| file.is_file()) else {
            return Ok(());
        };
        if !self.seen.insert(canonical) {
            return Ok(());
        }
        let refuse = |cause: String| {
            Error::new(format!("cannot search {} for infallible gates: {cause}", file.display()))
        };
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|file| file.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| refuse(cause.to_string()))?;
        self.read_bytes += bytes.len() as u64;
        if self.read_bytes > MAX_SOURCE_BYTES || self.seen.len() > MAX_SOURCE_FILES {
            let size = format_size(MAX_SOURCE_BYTES);
            return Err(refuse(format!("the crate has over {size} or {MAX_SOURCE_FILES} files")));
        }
        let tokens = str::from_utf8(&bytes).ok().and_then(|text| text.parse().ok());
        let tokens = tokens.ok_or_else(|| refuse("it is not valid Rust".into()))?;
        let paths = file.parent().unwrap_or(file).to_owned();
        self.pending.push((tokens, Scope { modules: modules.unwrap_or(paths.clone()), paths }));
        Ok(())
    }

    fn scan(&mut self, tokens: TokenStream, scope: &Scope) -> Result<(), Error> {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let (mut rest, mut attributes) = (&tokens[..], Attributes::default());
        while !rest.is_empty() {
            use TokenTree::{Group, Ident, Punct};
            let taken = match rest {
                [Punct(hash), Group(group), ..] if hash.as_char() == '#' => {
                    attributes.read(group);
                    2
                }
                [Ident(word), name, next, ..] if word == "fn" && attributes.infallible => {
                    // In a macro, the name may be a `$variable`.
                    let name =
                        if let Punct(_) = name { format!("{name}{next}") } else { plain(name) };
                    self.gates.extend((!attributes.test_only).then_some(name));
                    1
                }
                [Ident(word), name @ Ident(_), body, ..] if word == "mod" => {
                    self.module(&plain(name), body, std::mem::take(&mut attributes), scope)?;
                    3
                }
                [Group(group), ..] => {
                    if !attributes.test_only {
                        self.pending.push((group.stream(), scope.clone()));
                    }
                    if group.delimiter() == Delimiter::Brace {
                        attributes = Attributes::default();
                    }
                    1
                }
                [Punct(end), ..] if end.as_char() == ';' => {
                    attributes = Attributes::default();
                    1
                }
                _ => 1,
            };
            rest = &rest[taken..];
        }
        Ok(())
    }

    fn module(
        &mut self,
        name: &str,
        body: &TokenTree,
        attributes: Attributes,
        scope: &Scope,
    ) -> Result<(), Error> {
        let chosen = attributes.path.map(|path| scope.paths.join(path));
        let folder = scope.modules.join(name);
        match (body, chosen) {
            _ if attributes.test_only => {}
            (TokenTree::Group(body), chosen) => {
                let modules = chosen.unwrap_or(folder);
                self.pending.push((body.stream(), Scope { paths: modules.clone(), modules }));
            }
            (_, Some(file)) => self.open(&file, None)?,
            (_, None) => {
                self.open(&folder.join("mod.rs"), None)?;
                self.open(&folder.with_extension("rs"), Some(folder))?;
            }
        }
        Ok(())
    }
}

impl Attributes {
    fn read(&mut self, attribute: &Group) {
        let tokens: Vec<_> = attribute.stream().into_iter().collect();
        match &tokens[..] {
            [TokenTree::Ident(name), _, TokenTree::Literal(path)] if name == "path" => {
                self.path = path.to_string().split('"').nth(1).map(Into::into);
            }
            [TokenTree::Ident(name), condition] if name == "cfg" => {
                self.test_only |= holds_only(condition, "test");
            }
            [TokenTree::Ident(name), TokenTree::Group(list)] if name == "cfg_attr" => {
                self.infallible |= list.stream().into_iter().any(|it| lists(&it, "infallible"));
            }
            // The macro may have been imported under any name.
            [.., options] => self.infallible |= lists(options, "infallible"),
            [] => {}
        }
    }
}

/// Whether `tree` is `(word)`.
fn holds_only(tree: &TokenTree, word: &str) -> bool {
    let TokenTree::Group(group) = tree else { return false };
    let mut inside = group.stream().into_iter();
    matches!((inside.next(), inside.next()), (Some(TokenTree::Ident(only)), None) if only == word)
}

/// Whether `tree` is a list in brackets, and `word` is one of its items.
fn lists(tree: &TokenTree, word: &str) -> bool {
    let TokenTree::Group(group) = tree else { return false };
    let inside: Vec<_> = group.stream().into_iter().collect();
    let mut items =
        inside.split(|it| matches!(it, TokenTree::Punct(mark) if mark.as_char() == ','));
    items.any(|item| matches!(item, [TokenTree::Ident(only)] if only == word))
}

fn plain(name: &TokenTree) -> String {
    match name {
        TokenTree::Ident(name) => name.to_string().trim_start_matches("r#").into(),
        _ => "_".into(),
    }
}
