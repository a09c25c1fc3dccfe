"""The colours of the page and of the plots. They stay apart for colour-blind readers."""

VALUE, RAW, FAULTY = "#222222", "#b0b0b0", "#d55e00"
REPLACED, MARKED, EMPTY = "#0072b2", "#e69f00", "#cc79a7"
PEERS = ("#009e73", "#7b3294", "#8c510a")
