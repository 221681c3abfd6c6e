//! Lays HCL out in the usual way, changing nothing but the spaces between its tokens.

use crate::limits::with_deep_stack;
use crate::problem::Problem;
use crate::source::Source;
use crate::syntax::{self, Kind};
use crate::{Diagnostics, Limits};

/// Longer text is not aligned with its neighbours, or one huge name would pad every line.
const WIDEST_CELL: usize = 120;

/// Indents an HCL file and aligns its `=` signs and comments, as `nomad fmt` does.
///
/// Comments, strings, heredocs and line ends stay as they are, and so does a JSON file. The
/// result is UTF-8 without a byte-order mark.
///
/// ```
/// let tidy = drover_jobspec::format("web.hcl", "job \"web\"{\ntype=\"batch\" # nightly\n}")?;
/// assert_eq!(tidy, "job \"web\" {\n  type = \"batch\" # nightly\n}\n");
/// # Ok::<(), drover_jobspec::Diagnostics>(())
/// ```
pub fn format(name: &str, content: impl AsRef<[u8]>) -> Result<String, Diagnostics> {
    let source = Source::read(name, content.as_ref(), &Limits::default())?;
    match with_deep_stack(|| lay_out(&source, &Limits::default())) {
        Ok(text) if source.had_crlf => Ok(text.replace('\n', "\r\n")),
        Ok(text) => Ok(text),
        Err(problem) => Err(Diagnostics::new([problem.in_source(&source)], vec![source])),
    }
}

type Token<'a> = (Kind, &'a str);

/// A line in three cells: up to its `=`, from there on, and a comment at its end.
struct Line {
    start: String,
    value: Option<String>,
    comment: Option<String>,
}

fn lay_out(source: &Source, limits: &Limits) -> Result<String, Problem> {
    source.require_utf8(|_| false)?;
    if source.is_json() {
        return crate::json::parse(&source.text, limits).map(|_| source.text.clone());
    }
    syntax::parse_body(source, limits)?;
    let tokens = syntax::scan(&source.text, limits)?;
    let tokens: Vec<Token<'_>> = tokens
        .iter()
        .filter(|token| !token.in_template)
        .map(|token| (token.kind, source.text[token.span()].trim_end()))
        .collect();
    let mut out = String::new();
    let mut paragraph = Vec::new();
    let mut open = Vec::new();
    for tokens in tokens.split_inclusive(|(kind, _)| *kind == Kind::Newline) {
        let tokens = tokens.strip_suffix(&[(Kind::Newline, "")]).unwrap_or(tokens);
        let line = Line::of(tokens, indentation(&mut open, opened(tokens)));
        let aligns = line.value.is_some() || line.comment.is_some();
        paragraph.push(line);
        if !aligns {
            write(&mut paragraph, &mut out);
        }
        if out.len() > limits.expanded_bytes {
            return Err(limits.too_much_text());
        }
    }
    write(&mut paragraph, &mut out);
    Ok(out)
}

/// How many more brackets `tokens` open than they close.
fn opened(tokens: &[Token<'_>]) -> isize {
    tokens
        .iter()
        .map(|(kind, _)| isize::from(*kind == Kind::Open) - isize::from(*kind == Kind::Close))
        .sum()
}

/// A line's level. Brackets that open on one line indent what follows once, and `open` counts them.
fn indentation(open: &mut Vec<isize>, mut change: isize) -> usize {
    if change > 0 {
        open.push(change);
        return open.len() - 1;
    }
    while change < 0
        && let Some(last) = open.pop()
    {
        change += last;
    }
    open.extend((change > 0).then_some(change));
    open.len()
}

impl Line {
    fn of(mut tokens: &[Token<'_>], level: usize) -> Self {
        let mut comment = None;
        if let [code @ .., (Kind::Comment, text)] = tokens
            && !code.is_empty()
        {
            tokens = code;
            comment = Some((*text).to_owned());
        }
        let equals = tokens.iter().position(|token| *token == (Kind::Symbol, "="));
        let equals = equals.filter(|&position| opened(&tokens[position..]) == 0);
        let (start, value) = tokens.split_at(equals.unwrap_or(tokens.len()));
        let indent = if tokens.is_empty() { String::new() } else { "  ".repeat(level) };
        Self { start: indent + &spaced(start), value: equals.map(|_| spaced(value)), comment }
    }
}

fn spaced(tokens: &[Token<'_>]) -> String {
    let mut out = String::new();
    for (position, token) in tokens.iter().enumerate() {
        out.push_str(token.1);
        if let Some(next) = tokens.get(position + 1) {
            out.extend(
                has_space(position.checked_sub(1).map(|before| tokens[before]), *token, *next)
                    .then_some(' '),
            );
        }
    }
    out
}

fn has_space(before: Option<Token<'_>>, left: Token<'_>, right: Token<'_>) -> bool {
    let is_keyword = matches!(left.1, "in" | "if") && before.is_some_and(|before| before.1 != ".");
    match (left, right) {
        ((Kind::Comment, _), _) | (_, (Kind::Comment, _)) => true,
        // `list.0 .1` and `1 .2` would become numbers.
        ((Kind::Number, _), (_, ".")) => before.is_none_or(|before| before.1 != "."),
        ((_, "." | "::"), _) | (_, (_, "." | "::" | "," | "...")) | ((_, "{"), (_, "}")) => false,
        ((_, ","), _) => true,
        ((Kind::Word, _), (_, "(" | "[")) => is_keyword,
        ((Kind::Number | Kind::Close, _), (_, "[")) | ((_, "!"), _) => false,
        ((_, "-"), _) => before.is_some_and(|(kind, text)| {
            !matches!(kind, Kind::Symbol | Kind::Open) || text == "..."
        }),
        ((_, "{"), _) | (_, (_, "}")) => true,
        _ => left.0 != Kind::Open && right.0 != Kind::Close,
    }
}

/// Writes and empties `lines`, with the cells of neighbours aligned.
fn write(lines: &mut Vec<Line>, out: &mut String) {
    align(lines, |line| &mut line.value);
    align(lines, |line| &mut line.comment);
    out.extend(lines.drain(..).map(|line| line.start + "\n"));
}

/// Moves one cell of each line onto its start, at the same column as in the lines around it.
fn align(lines: &mut [Line], cell: fn(&mut Line) -> &mut Option<String>) {
    let width = |line: &Line| {
        Some(line.start.chars().count())
            .filter(|&width| width <= WIDEST_CELL && !line.start.contains('\n'))
    };
    let mut rest = lines;
    while !rest.is_empty() {
        let length =
            rest.iter_mut().position(|line| cell(line).is_none()).unwrap_or(rest.len()).max(1);
        let run;
        (run, rest) = rest.split_at_mut(length);
        let column = run.iter().filter_map(width).max().unwrap_or(0);
        for line in run {
            if let Some(text) = cell(line).take() {
                let gap = 1 + width(line).map_or(0, |width| column - width);
                line.start.extend([" ".repeat(gap), text]);
            }
        }
    }
}
