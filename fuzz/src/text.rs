//! The input is text for each parser of text, and also the protobuf inside a receipt.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use humpyard_client::{Address, Error, Loss, Receipt};

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for text in [&*text, &URL_SAFE_NO_PAD.encode(input)] {
        text.parse::<Receipt>().into_iter().for_each(survives_printing);
    }
    text.parse::<Loss>().into_iter().for_each(survives_printing);
    text.parse::<Address>().into_iter().for_each(survives_printing);
    Address::parse_list(&text).into_iter().flatten().for_each(survives_printing);
}

fn survives_printing<T: FromStr<Err = Error> + Display + Debug + PartialEq>(value: T) {
    assert_eq!(value.to_string().parse::<T>().expect("a printed value parses"), value);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let receipt = b"\x08\x09\x10\x04\x19attempt!\x22\x03\x00\xac\x02".to_vec();
    let encoded = URL_SAFE_NO_PAD.encode(&receipt);
    let texts = [&encoded, "9:0,18446744073709551615:7,", "Host-1:7450, [::ffff:127.0.0.1]:80"];
    texts.map(Vec::from).into_iter().chain([receipt]).collect()
}
