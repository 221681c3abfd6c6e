//! Go's `fmt`.

use super::strings::{bytes_from, is_printable, quote};
use super::{Record, Value, spew};

/// What a pointer within a value prints as. A real address would change the file at each rendering.
pub(super) const ADDRESS: &str = "0xc000000000";
/// Go's own limit on a width or a precision.
const WIDEST: usize = 1_000_000;
/// Rust's formatter takes no more, and no float has digits that far.
const MOST_DIGITS: usize = 1100;

/// The text would be longer than it may be.
pub(crate) struct TooLong;

type Written = Result<(), TooLong>;

/// The flags, width and precision of a verb.
#[derive(Clone, Copy, Default)]
struct Spec {
    plus: bool,
    minus: bool,
    sharp: bool,
    space: bool,
    zero: bool,
    width: usize,
    precision: Option<usize>,
}

pub(crate) struct Printer {
    out: String,
    room: usize,
    spec: Spec,
    /// Whether `%v` is that of go-spew.
    pub(crate) spews: bool,
}

/// What `%v` prints. The caller has made sure of the value's size.
pub(crate) fn plain(value: &Value) -> String {
    Printer::new(usize::MAX).print(std::slice::from_ref(value)).unwrap_or_default()
}

/// Go's `%g`, and with no precision its `%v`.
pub(crate) fn general(number: f64, precision: Option<usize>) -> String {
    let long = exponential(number, precision.map(|digits| digits.max(1) - 1));
    let Some((digits, exponent)) = long.split_once('e') else { return long };
    let power: i64 = exponent.parse().unwrap_or(0);
    let limit = precision.map_or(6, |digits| digits.max(1) as i64);
    if (-4..limit).contains(&power) {
        return long.parse::<f64>().map_or(long.clone(), |rounded| rounded.to_string());
    }
    let digits = if digits.contains('.') { digits.trim_end_matches('0') } else { digits };
    format!("{}e{exponent}", digits.trim_end_matches('.'))
}

fn exponential(number: f64, precision: Option<usize>) -> String {
    let text = precision.map_or(format!("{number:e}"), |digits| format!("{number:.digits$e}"));
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

/// Takes the digits that `rest` begins with.
fn take_number(rest: &mut &str) -> Option<usize> {
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(WIDEST).min(WIDEST))
}

/// The arguments of a `printf`, and which of them comes next.
struct Operands<'a> {
    all: &'a [Value],
    next: usize,
    is_reordered: bool,
    has_bad_index: bool,
}

impl<'a> Operands<'a> {
    /// Takes an index such as `[2]`, if `rest` begins with one.
    fn seek(&mut self, rest: &mut &str) {
        let Some(after) = rest.strip_prefix('[') else { return };
        let (index, after) = after.split_once(']').unwrap_or(("", after));
        *rest = after;
        self.is_reordered = true;
        match index.parse::<usize>() {
            Ok(index) if (1..=self.all.len()).contains(&index) => self.next = index - 1,
            _ => self.has_bad_index = true,
        }
    }

    fn take(&mut self) -> Option<&'a Value> {
        self.all.get(self.next).inspect(|_| self.next += 1)
    }

    /// For a `*`.
    fn take_size(&mut self) -> Option<i64> {
        match self.take()? {
            Value::Int(size, _) => Some(*size),
            Value::Uint(size) => (*size).try_into().ok(),
            _ => None,
        }
        .filter(|size| size.unsigned_abs() <= WIDEST as u64)
    }
}

impl Printer {
    /// A printer whose output may have at most `room` bytes.
    pub(crate) fn new(room: usize) -> Self {
        Self { out: String::new(), room, spec: Spec::default(), spews: false }
    }

    /// Two operands get a space between them if neither is a string.
    pub(crate) fn print(mut self, values: &[Value]) -> Result<String, TooLong> {
        for (at, value) in values.iter().enumerate() {
            if at > 0 && value.as_str().or(values[at - 1].as_str()).is_none() {
                self.put(" ")?;
            }
            self.value(value, 'v', 0)?;
        }
        Ok(self.out)
    }

    pub(crate) fn println(mut self, values: &[Value]) -> Result<String, TooLong> {
        self.each(values, " ", |printer, value| printer.value(value, 'v', 0))?;
        self.put("\n").map(|()| self.out)
    }

    pub(crate) fn printf(mut self, format: &str, all: &[Value]) -> Result<String, TooLong> {
        let mut operands = Operands { all, next: 0, is_reordered: false, has_bad_index: false };
        let mut rest = format;
        while let Some((text, after)) = rest.split_once('%') {
            self.put(text)?;
            rest = after;
            self.read_spec(&mut rest, &mut operands)?;
            let mut letters = rest.chars();
            match letters.next() {
                None => self.put("%!(NOVERB)")?,
                Some('%') => self.put("%")?,
                Some(verb) if operands.has_bad_index => self.put(&format!("%!{verb}(BADINDEX)"))?,
                Some(verb) => match operands.take() {
                    None => self.put(&format!("%!{verb}(MISSING)"))?,
                    Some(value) if verb == 'T' => self.string(&value.type_name(), 's')?,
                    Some(value) if verb == 'v' && self.spews => {
                        self.put(&spew::inline(value, self.spec.sharp, self.spec.plus))?
                    }
                    Some(value) => self.value(value, verb, 0)?,
                },
            }
            rest = letters.as_str();
        }
        self.put(rest)?;
        if !operands.is_reordered && operands.next < all.len() {
            self.spec = Spec::default();
            self.put("%!(EXTRA ")?;
            self.each(&all[operands.next..], ", ", Self::with_type)?;
            self.put(")")?;
        }
        Ok(self.out)
    }

    fn read_spec(&mut self, rest: &mut &str, operands: &mut Operands<'_>) -> Written {
        let after = rest.trim_start_matches(['+', '-', '#', ' ', '0']);
        let flags = &rest[..rest.len() - after.len()];
        let [plus, minus, sharp, space, zero] =
            ['+', '-', '#', ' ', '0'].map(|flag| flags.contains(flag));
        self.spec = Spec { plus, minus, sharp, space, zero, width: 0, precision: None };
        *rest = after;
        operands.has_bad_index = false;
        operands.seek(rest);
        if let Some(after) = rest.strip_prefix('*') {
            *rest = after;
            match operands.take_size() {
                Some(width) => {
                    self.spec.width = width.unsigned_abs() as usize;
                    self.spec.minus |= width < 0;
                }
                None => self.put("%!(BADWIDTH)")?,
            }
        } else {
            self.spec.width = take_number(rest).unwrap_or(0);
        }
        if let Some(after) = rest.strip_prefix('.').filter(|after| !after.is_empty()) {
            *rest = after;
            operands.seek(rest);
            if let Some(after) = rest.strip_prefix('*') {
                *rest = after;
                self.spec.precision = operands.take_size().and_then(|size| size.try_into().ok());
                if self.spec.precision.is_none() {
                    self.put("%!(BADPREC)")?;
                }
            } else {
                self.spec.precision = take_number(rest).or(Some(0));
            }
        }
        operands.seek(rest);
        Ok(())
    }

    fn put(&mut self, text: &str) -> Written {
        (self.out.len() + text.len() <= self.room).then(|| self.out.push_str(text)).ok_or(TooLong)
    }

    fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        between: &str,
        mut write: impl FnMut(&mut Self, T) -> Written,
    ) -> Written {
        items.into_iter().enumerate().try_for_each(|(at, item)| {
            self.put(if at > 0 { between } else { "" })?;
            write(self, item)
        })
    }

    fn pad(&mut self, text: &str, with_zeros: bool) -> Written {
        let lacking = self.spec.width.saturating_sub(text.chars().take(self.spec.width).count());
        if self.spec.minus {
            return self.put(text).and_then(|()| self.put(&" ".repeat(lacking)));
        }
        self.put(&if with_zeros { "0" } else { " " }.repeat(lacking))?;
        self.put(text)
    }

    fn with_type(&mut self, value: &Value) -> Written {
        if !matches!(value, Value::Nil) {
            self.put(&format!("{}=", value.type_name()))?;
        }
        self.value(value, 'v', 0)
    }

    fn bad_verb(&mut self, value: &Value, verb: char) -> Written {
        self.put(&format!("%!{verb}("))?;
        self.with_type(value)?;
        self.put(")")
    }

    fn value(&mut self, value: &Value, verb: char, depth: usize) -> Written {
        let is_source = verb == 'v' && self.spec.sharp;
        let is_for_text = "vsqxX".contains(verb);
        if let Some(text) = value.own_text().filter(|_| is_for_text && !is_source) {
            return self.string(&text, verb);
        }
        let between = if is_source { ", " } else { " " };
        match value {
            Value::Nil if depth > 0 => {
                self.put(if is_source { "interface {}(nil)" } else { "<nil>" })
            }
            Value::NilPointer(_) if is_source => self.put(&format!("({})(nil)", value.type_name())),
            Value::Nil | Value::NilPointer(_) if verb == 'v' => self.pad("<nil>", false),
            Value::Bool(flag) if "vt".contains(verb) => self.pad(&flag.to_string(), self.spec.zero),
            Value::Int(number, _) => self.integer(value, (*number).into(), verb),
            Value::Uint(number) if is_source => self.integer(value, (*number).into(), 'x'),
            Value::Uint(number) => self.integer(value, (*number).into(), verb),
            Value::Float(number) if "veEfFgG".contains(verb) => self.float(*number, verb),
            Value::Text(text) | Value::Number(text) if is_for_text => self.string(text, verb),
            Value::Time(_) if is_source => self.put(&value.own_text().unwrap_or_default()),
            _ if is_source && value.is_nil() => self.put(&format!("{}(nil)", value.type_name())),
            Value::List(list) => self.within(value, is_source, ["[", "]"], |printer| {
                printer.each(&list.items, between, |printer, item| {
                    printer.value(item, verb, depth + 1)
                })
            }),
            Value::Map(map) => self.within(value, is_source, ["map[", "]"], |printer| {
                printer.each(map.entries().iter(), between, |printer, (key, item)| {
                    printer.value(&key.value(), verb, depth + 1)?;
                    printer.put(":")?;
                    printer.value(item, verb, depth + 1)
                })
            }),
            Value::Pointer(_) if depth > 0 && is_source => {
                self.put(&format!("({})({ADDRESS})", value.type_name()))
            }
            Value::Pointer(_) if depth > 0 => self.pad(ADDRESS, false),
            Value::Pointer(record) => self.put("&").and_then(|()| self.record(record, verb, depth)),
            Value::Struct(record) => self.record(record, verb, depth),
            _ => self.bad_verb(value, verb),
        }
    }

    fn within(
        &mut self,
        value: &Value,
        is_source: bool,
        [open, close]: [&str; 2],
        write: impl FnOnce(&mut Self) -> Written,
    ) -> Written {
        self.put(&if is_source { format!("{}{{", value.type_name()) } else { open.into() })?;
        write(self)?;
        self.put(if is_source { "}" } else { close })
    }

    fn record(&mut self, record: &Record, verb: char, depth: usize) -> Written {
        let is_source = verb == 'v' && self.spec.sharp;
        let has_names = is_source || verb == 'v' && self.spec.plus;
        self.put(if is_source { record.shape.name } else { "" })?;
        self.put("{")?;
        self.each(record.fields(), if is_source { ", " } else { " " }, |printer, (name, item)| {
            if has_names {
                printer.put(&format!("{name}:"))?;
            }
            printer.value(item, verb, depth + 1)
        })?;
        self.put("}")
    }

    fn string(&mut self, text: &str, verb: char) -> Written {
        let Spec { plus, sharp, space, zero, precision, .. } = self.spec;
        let most = precision.unwrap_or(usize::MAX);
        if matches!(verb, 'x' | 'X') {
            let bytes = bytes_from(text);
            let prefix = if sharp { "0x" } else { "" };
            let mut digits = String::new();
            for (at, byte) in bytes.iter().take(most).enumerate() {
                digits += if at > 0 && space { " " } else { "" };
                digits += if at == 0 || space { prefix } else { "" };
                digits += &format!("{byte:02x}");
            }
            return self.pad(&if verb == 'X' { digits.to_uppercase() } else { digits }, zero);
        }
        let cut = precision.and_then(|most| text.char_indices().nth(most));
        let text = cut.map_or(text, |(end, _)| &text[..end]);
        let is_raw = |letter: char| letter == '\t' || letter != '`' && is_printable(letter);
        match verb {
            'q' if sharp && text.chars().all(is_raw) => self.pad(&format!("`{text}`"), zero),
            'q' => self.pad(&quote(text, '"', plus), zero),
            'v' if sharp => self.pad(&quote(text, '"', false), zero),
            _ => self.pad(text, zero),
        }
    }

    fn sign(&self, is_negative: bool, verb: char) -> &'static str {
        match self.spec {
            _ if is_negative => "-",
            Spec { plus: true, .. } if verb != 'v' => "+",
            Spec { space: true, .. } => " ",
            _ => "",
        }
    }

    /// The digits that fill the width after `sign`, if it is to be filled with zeros.
    fn zero_width(&self, sign: &str) -> usize {
        let Spec { zero, minus, width, .. } = self.spec;
        if zero && !minus { width.saturating_sub(sign.len()) } else { 0 }
    }

    fn integer(&mut self, value: &Value, number: i128, verb: char) -> Written {
        let Spec { plus, sharp, precision, .. } = self.spec;
        let size = number.unsigned_abs();
        let letter = number.try_into().ok().and_then(char::from_u32);
        let letter = letter.unwrap_or(char::REPLACEMENT_CHARACTER);
        let (prefix, digits) = match verb {
            'd' | 'v' => ("", size.to_string()),
            'b' => ("0b", format!("{size:b}")),
            'o' => (if size == 0 { "" } else { "0" }, format!("{size:o}")),
            'O' => ("0o", format!("{size:o}")),
            'x' => ("0x", format!("{size:x}")),
            'X' => ("0X", format!("{size:X}")),
            'c' => return self.pad(&letter.to_string(), false),
            'q' => return self.pad(&quote(&letter.to_string(), '\'', plus), false),
            'U' if sharp && is_printable(letter) => {
                return self.pad(&format!("U+{size:04X} '{letter}'"), false);
            }
            'U' => return self.pad(&format!("U+{size:04X}"), false),
            _ => return self.bad_verb(value, verb),
        };
        let sign = self.sign(number < 0, verb);
        let least = precision.unwrap_or(self.zero_width(sign));
        let zeros = "0".repeat(least.saturating_sub(digits.len()));
        let prefix = if sharp || verb == 'O' { prefix } else { "" };
        let digits = if number == 0 && precision == Some(0) { "" } else { &digits };
        self.pad(&format!("{sign}{prefix}{zeros}{digits}"), false)
    }

    fn float(&mut self, number: f64, verb: char) -> Written {
        if !number.is_finite() {
            let infinite = if number > 0.0 { "+Inf" } else { "-Inf" };
            return self.pad(if number.is_nan() { "NaN" } else { infinite }, false);
        }
        let precision = self.spec.precision.map(|digits| digits.min(MOST_DIGITS));
        let size = number.abs();
        let places = precision.unwrap_or(6);
        let digits = match verb {
            'f' | 'F' => format!("{size:.places$}"),
            'e' | 'E' => exponential(size, Some(places)),
            _ => general(size, precision),
        };
        let digits = if verb.is_uppercase() { digits.to_uppercase() } else { digits };
        let sign = self.sign(number.is_sign_negative(), verb);
        let zeros = "0".repeat(self.zero_width(sign).saturating_sub(digits.len()));
        self.pad(&format!("{sign}{zeros}{digits}"), false)
    }
}
