//! The Rust function behind each function of a header. It takes the words that the header packs.

use crate::value::{Layout, Value};
use crate::{Gate, Parameter};

/// How many `Fault`s there are. Each one's status is one more than its index.
const FAULT_COUNT: usize = 4;

pub fn render(gate: &Gate, symbol: &str, alias: &str) -> String {
    let mut count = 0;
    let mut word = || {
        count += 1;
        format!("words[{}]", count - 1)
    };
    let (mut clear, mut loans, mut take, mut after) = <(String, String, String, String)>::default();
    let mut arguments = Vec::new();
    for (index, (_, parameter)) in gate.parameters.iter().enumerate() {
        let name = format!("argument_{index}");
        let mut loan = |each_bytes: usize, mutable: bool| {
            let (address, count) = (word(), word());
            loans += &format!(
                "Loan {{ address: {address}, count: {count}, each_bytes: {each_bytes}, mutable: {mutable} }}, "
            );
            let function = if mutable { "slice_mut" } else { "slice" };
            (format!("{function}::<_, {each_bytes}>"), format!("({address}, {count})?"))
        };
        let made = match parameter {
            Parameter::Text => format!("text{}", loan(1, false).1),
            Parameter::Source => format!("Source::new(slice::<u8, 1>{})", loan(1, false).1),
            Parameter::Slice { element, mutable } => {
                let (function, call) = loan(element.layout().bytes, *mutable);
                function + &call
            }
            Parameter::Sink(element) => {
                let (function, call) = loan(element.layout().bytes, true);
                let length = format!("Output::<8>({}, &Shape::Bytes(8))", word());
                clear += &format!("        {length}.put(0usize);\n");
                after += &format!("        {length}.put({name}.len());\n");
                format!("&mut Sink::new({function}{call})")
            }
            Parameter::Value(value) => {
                let address = if *value == Value::Nothing { "0".into() } else { word() };
                format!("value::<_, {}>({address}, &{})?", value.wire_bytes(), shape(value))
            }
        };
        take += &format!("        let {name} = {made};\n");
        arguments.push(name);
    }
    let mut output = |value: &Value, is_passed: bool| {
        let address = if is_passed { word() } else { "0".into() };
        format!("Output::<{}>({address}, &{})", value.wire_bytes(), shape(value))
    };
    let result = output(&gate.result, gate.result != Value::Nothing);
    let finish = match &gate.error {
        None => format!("{result}.put(outcome)"),
        Some(error) => format!(
            "match outcome {{\n            Ok(result) => {result}.put(result),\n            \
             Err(error) => {}.put_error(error),\n        }}",
            output(error, gate.passed_error().is_some())
        ),
    };
    let (path, arguments, name) = (&gate.path, arguments.join(", "), &gate.name);
    format!(
        r#"
#[unsafe(export_name = {symbol:?})]
#[allow(unused_variables, deprecated, non_snake_case)]
unsafe extern "C" fn from_c_{alias}__{name}(words: &[usize; {count}]) -> c_gates::Status {{
    use c_gates::*;
    status(|| unsafe {{
{clear}        check_loans(&[{loans}])?;
{take}        let outcome = ::{alias}::{path}({arguments});
{after}        Ok({finish})
    }})
}}
"#
    )
}

/// An expression for its `c_gates::Shape`.
fn shape(value: &Value) -> String {
    let list = |pairs: Vec<(usize, &Value)>| {
        pairs.iter().map(|(number, it)| format!("({number}, {}), ", shape(it))).collect::<String>()
    };
    let choice = |tag_bytes: usize, union_offset: usize, variants| {
        let variants = list(variants);
        format!(
            "Shape::Choice {{ tag_bytes: {tag_bytes}, union_offset: {union_offset}, variants: &[{variants}] }}"
        )
    };
    match value {
        Value::Nothing | Value::Scalar(_) => format!("Shape::Bytes({})", value.wire_bytes()),
        Value::Fault => {
            let bytes = value.layout().bytes;
            choice(
                bytes,
                bytes,
                (1..=FAULT_COUNT).map(|status| (status, &Value::Nothing)).collect(),
            )
        }
        Value::Array(item, _) if matches!(**item, Value::Scalar(_)) => {
            format!("Shape::Bytes({})", value.wire_bytes())
        }
        Value::Array(item, count) => format!(
            "Shape::Array {{ item: &{}, count: {count}, stride_bytes: {} }}",
            shape(item),
            item.layout().bytes
        ),
        Value::Record { fields, .. } => {
            let fields = fields.iter().map(|(_, field)| field);
            let (_, offsets) = Layout::of_struct(fields.clone().map(Value::layout));
            format!("Shape::Record(&[{}])", list(offsets.into_iter().zip(fields).collect()))
        }
        Value::Choice { kind, variants, .. } => {
            let tagged = variants.iter().enumerate().map(|(index, (_, it))| (kind.tag(index), it));
            choice(kind.tag_bytes(), Layout::of_choice(*kind, variants).1, tagged.collect())
        }
    }
}
