//! Searches a crate's modules for code that the compiler does not check.
//!
//! It works on tokens, so it sees into macros and is not misled by comments or strings. Whatever it
//! cannot follow counts as a hazard.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use profile::format_size;
use profile::limits::{MAX_SOURCE_BYTES, MAX_SOURCE_FILES};

use super::cache::Inputs;
use super::tree::Crate;

/// How deep brackets and modules nest, together.
const MAX_DEPTH: usize = 128;
/// Before the 2024 edition these needed no `unsafe`, and each can replace or misplace other code.
const UNSAFE_ATTRIBUTES: [&str; 3] = ["no_mangle", "export_name", "link_section"];
/// No token of interest can be in a file that has none of these.
const TELLTALES: [&str; 7] =
    ["unsafe", "asm", "mod", "include", "no_mangle", "export_name", "link_section"];

pub struct Findings {
    /// The first that was found, in words that follow the crate's name.
    pub hazard: Option<String>,
    /// Its top module offers more than gates, types and constants.
    pub exports_code: bool,
}

pub fn read(subject: &Crate, inputs: &mut Inputs) -> Findings {
    let (features, seen) = (&subject.features, BTreeSet::new());
    let mut reader = Reader { features, inputs, seen, read_bytes: 0, exports_code: None };
    let hazard = reader.file(&subject.root_file, None, 0).err();
    Findings { hazard, exports_code: reader.exports_code.unwrap_or(true) }
}

struct Reader<'a> {
    features: &'a [String],
    inputs: &'a mut Inputs,
    seen: BTreeSet<(PathBuf, PathBuf)>,
    read_bytes: u64,
    exports_code: Option<bool>,
}

/// Where the files of some modules lie (the Rust Reference, "Modules").
#[derive(Clone)]
struct Scope<'a> {
    file: &'a Path,
    /// What a `#[path]` is relative to.
    paths: PathBuf,
    /// Where `mod NAME;` looks.
    modules: PathBuf,
    depth: usize,
    /// These tokens define a macro, so they will be expanded somewhere else.
    in_definition: bool,
}

/// The search ends at the first hazard, which is its error.
type Search = Result<(), String>;

impl Reader<'_> {
    fn file(&mut self, file: &Path, modules: Option<PathBuf>, depth: usize) -> Search {
        self.inputs.note(file);
        let paths = file.parent().unwrap_or(file).to_owned();
        let modules = modules.unwrap_or(paths.clone());
        if !self.seen.insert((file.to_owned(), modules.clone())) {
            return Ok(());
        }
        let unreadable =
            |cause: String| format!("cannot be searched at {}: {cause}", file.display());
        let mut text = String::new();
        File::open(file)
            .and_then(|file| file.take(MAX_SOURCE_BYTES + 1).read_to_string(&mut text))
            .map_err(|cause| unreadable(cause.to_string()))?;
        self.read_bytes += text.len() as u64;
        if self.read_bytes > MAX_SOURCE_BYTES || self.seen.len() > MAX_SOURCE_FILES {
            let limit = format_size(MAX_SOURCE_BYTES);
            return Err(unreadable(format!("it has over {limit} or {MAX_SOURCE_FILES} files")));
        }
        if depth > 0 && !TELLTALES.iter().any(|it| text.contains(it)) {
            return Ok(());
        }
        let tokens: TokenStream = text.parse().map_err(|_| unreadable("it is not Rust".into()))?;
        let tokens = Vec::from_iter(tokens);
        if depth == 0 {
            self.exports_code = Some(exports_code(&tokens));
        }
        self.tokens(
            &tokens,
            &Scope { file, paths, modules, depth: depth + 1, in_definition: false },
        )
    }

    fn tokens(&mut self, mut rest: &[TokenTree], scope: &Scope) -> Search {
        // The attributes of the item in hand.
        let mut attributes: Vec<Vec<TokenTree>> = Vec::new();
        while let [first, after @ ..] = rest {
            let at = || format!("{}:{}", scope.file.display(), first.span().start().line);
            if scope.depth > MAX_DEPTH {
                return Err(format!("nests deeper than the limit of {MAX_DEPTH} at {}", at()));
            }
            rest = after;
            let mut inner = |tokens: &[TokenTree], in_definition: bool| {
                self.tokens(
                    tokens,
                    &Scope { depth: scope.depth + 1, in_definition, ..scope.clone() },
                )
            };
            match (first, after) {
                (hash, [TokenTree::Group(group), after @ ..]) if is_punct(hash, '#') => {
                    let attribute = Vec::from_iter(group.stream());
                    rest = after;
                    // In a macro, an attribute may be taken apart and not applied.
                    if self.is_off(&attribute)
                        && !scope.in_definition
                        && let Some(after) = past_item(rest)
                    {
                        (rest, attributes) = (after, Vec::new());
                    } else {
                        self.tokens(
                            &attribute,
                            &Scope { depth: scope.depth + 1, ..scope.clone() },
                        )?;
                        attributes.push(attribute);
                    }
                }
                (TokenTree::Ident(word), _) => {
                    match (word.to_string().trim_start_matches("r#"), after) {
                        ("unsafe", _) if word == "unsafe" => {
                            return Err(format!("has `unsafe` at {}", at()));
                        }
                        ("asm", [bang, TokenTree::Group(_), ..]) if is_punct(bang, '!') => {
                            return Err(format!("has `asm!` at {}", at()));
                        }
                        (name @ ("global_asm" | "naked_asm"), _) => {
                            return Err(format!("has `{name}!` at {}", at()));
                        }
                        (name, _) if UNSAFE_ATTRIBUTES.contains(&name) => {
                            return Err(format!("has the unsafe attribute `{name}` at {}", at()));
                        }
                        ("macro_rules", [_, _, TokenTree::Group(body), after @ ..]) => {
                            inner(&Vec::from_iter(body.stream()), true)?;
                            rest = after;
                        }
                        ("include", [next, ..]) if is_word(next, "as") => {
                            return Err(unfollowed(at()));
                        }
                        ("include", [bang, TokenTree::Group(group), ..]) if is_punct(bang, '!') => {
                            let named = text(&Vec::from_iter(group.stream()))
                                .filter(|_| !scope.in_definition);
                            let file = scope
                                .file
                                .with_file_name("")
                                .join(named.ok_or_else(|| unfollowed(at()))?);
                            self.file(&file, None, scope.depth)?;
                        }
                        ("mod", [name, body, after @ ..])
                            if word == "mod" && !scope.in_definition =>
                        {
                            let chosen = paths(&std::mem::take(&mut attributes))
                                .ok_or_else(|| unfollowed(at()))?;
                            self.module(name, body, &chosen, scope, at)?;
                            rest = after;
                        }
                        ("mod", _) if word == "mod" && !has_body(after) => {
                            return Err(unfollowed(at()));
                        }
                        _ => {}
                    }
                }
                (TokenTree::Group(group), _) => {
                    inner(&Vec::from_iter(group.stream()), scope.in_definition)?;
                    if group.delimiter() == Delimiter::Brace {
                        attributes.clear();
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Follows `mod NAME;` or `mod NAME { .. }` to every file that some configuration would give it.
    fn module(
        &mut self,
        name: &TokenTree,
        body: &TokenTree,
        chosen: &[String],
        scope: &Scope,
        at: impl Fn() -> String,
    ) -> Search {
        let folder = scope.modules.join(name.to_string().trim_start_matches("r#"));
        let chosen = chosen.iter().map(|it| scope.paths.join(it));
        if let TokenTree::Group(body) = body {
            let (tokens, depth) = (Vec::from_iter(body.stream()), scope.depth + 1);
            // Each further folder would multiply the work at every level of nesting.
            let mut chosen = chosen.fuse();
            let (modules, None) = (chosen.next().unwrap_or(folder), chosen.next()) else {
                return Err(unfollowed(at()));
            };
            return self.tokens(
                &tokens,
                &Scope { paths: modules.clone(), modules, depth, ..scope.clone() },
            );
        }
        let usual = [(folder.join("mod.rs"), None), (folder.with_extension("rs"), Some(folder))];
        let mut files: Vec<_> = chosen.map(|file| (file, None)).chain(usual).collect();
        files.iter().for_each(|(file, _)| self.inputs.note(file));
        files.retain(|(file, _)| file.is_file());
        if files.is_empty() || !is_punct(body, ';') {
            return Err(unfollowed(at()));
        }
        files.into_iter().try_for_each(|(file, modules)| self.file(&file, modules, scope.depth))
    }

    /// Whether an attribute is a `cfg` that is sure not to hold in an image.
    fn is_off(&self, attribute: &[TokenTree]) -> bool {
        let [name, TokenTree::Group(condition)] = attribute else { return false };
        is_word(name, "cfg") && self.holds(&Vec::from_iter(condition.stream()), 0) == Some(false)
    }

    fn holds(&self, condition: &[TokenTree], depth: usize) -> Option<bool> {
        match condition {
            [word] if is_word(word, "caisson") => Some(true),
            [word] if is_word(word, "test") || is_word(word, "doc") => Some(false),
            [word, _, value @ ..] if is_word(word, "feature") => {
                Some(self.features.contains(&text(value)?))
            }
            [word, TokenTree::Group(parts)] if depth < MAX_DEPTH => {
                let parts = Vec::from_iter(parts.stream());
                let parts = parts.split(|it| is_punct(it, ',')).filter(|it| !it.is_empty());
                let truths: Vec<_> = parts.map(|part| self.holds(part, depth + 1)).collect();
                // One part with this truth settles the whole.
                let settled = |by: bool| match truths.contains(&Some(by)) {
                    true => Some(by),
                    false => (!truths.contains(&None)).then_some(!by),
                };
                match &*word.to_string() {
                    "all" => settled(false),
                    "any" => settled(true),
                    "not" => settled(true).map(|it| !it),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

fn unfollowed(at: String) -> String {
    format!("takes source from a file that cannot be determined, at {at}")
}

fn is_punct(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == mark)
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(it) if it == word)
}

fn is_braces(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace)
}

/// Whether the item that starts with `tokens` ends in braces, and not in a semicolon.
fn has_body(tokens: &[TokenTree]) -> bool {
    tokens.iter().find(|it| is_braces(it) || is_punct(it, ';')).is_some_and(is_braces)
}

/// The value of a lone string with no escapes.
fn text(tokens: &[TokenTree]) -> Option<String> {
    let [TokenTree::Literal(literal)] = tokens else { return None };
    let literal = literal.to_string();
    let text = literal.strip_prefix('"')?.strip_suffix('"')?;
    (!text.contains('\\')).then(|| text.to_owned())
}

/// What follows an item. Anything else that an attribute can be put on has no sure end.
fn past_item(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let is_prefix = |it: &&TokenTree| match it {
        TokenTree::Group(group) => group.delimiter() != Delimiter::Brace,
        other => is_punct(other, '#') || is_word(other, "pub") || is_word(other, "unsafe"),
    };
    let start = tokens.iter().take_while(is_prefix).count();
    let (keyword, name) = (tokens.get(start)?, tokens.get(start + 1)?);
    // `fn(..)` is a type, as in a field of a tuple.
    let is_item = is_word(keyword, "fn") && matches!(name, TokenTree::Ident(_))
        || ["mod", "impl", "use", "static", "trait"].iter().any(|it| is_word(keyword, it));
    let end = tokens.iter().position(|it| is_braces(it) || is_punct(it, ';'))?;
    is_item.then(|| &tokens[end + 1..])
}

/// Each `path = ".."` in `attributes`, under a `cfg_attr` or not. There is none if one cannot be read.
fn paths(attributes: &[Vec<TokenTree>]) -> Option<Vec<String>> {
    let (mut found, mut pending) = (Vec::new(), attributes.to_vec());
    while let Some(tokens) = pending.pop() {
        for part in tokens.split(|it| is_punct(it, ',')) {
            match part {
                [name, _, value @ ..] if is_word(name, "path") => found.push(text(value)?),
                [name, TokenTree::Group(inner)] if is_word(name, "cfg_attr") => {
                    pending.push(inner.stream().into_iter().collect());
                }
                _ => {}
            }
        }
    }
    Some(found)
}

/// Whether a crate's top module offers a plain function, or something that may lead to one.
fn exports_code(tokens: &[TokenTree]) -> bool {
    let mut items = tokens.split_inclusive(|it| is_braces(it) || is_punct(it, ';'));
    items.any(|item| {
        let has = |word| item.iter().any(|it| is_word(it, word));
        let is_marked = |word| {
            item.windows(2).any(|pair| match pair {
                [hash, TokenTree::Group(group)] if is_punct(hash, '#') => {
                    group.stream().into_iter().any(|it| is_word(&it, word))
                }
                _ => false,
            })
        };
        let has_methods = || match item.last() {
            Some(TokenTree::Group(body)) => body.stream().into_iter().any(|it| is_word(&it, "pub")),
            _ => false,
        };
        let is_call = item.windows(2).any(|pair| {
            matches!(pair[0], TokenTree::Ident(_))
                && is_punct(&pair[1], '!')
                && !is_word(&pair[0], "macro_rules")
        });
        // Within one of these, a macro gives only a type or a value.
        let is_expansion = is_call && !["static", "const", "fn"].into_iter().any(has);
        let is_public =
            has("pub") && ["fn", "mod", "use", "trait", "type", "static"].into_iter().any(has);
        is_public && !is_marked("gate")
            || has("impl") && has_methods()
            || is_marked("macro_export")
            || is_expansion
    })
}
