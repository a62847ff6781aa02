"""What `e` says about the pictures of the views that compare stores on keys."""

RECALL = (
    "Recall: one query's weights, and the ratio against M",
    {
        "Keys and values": (
            "A memory is a pair of vectors. The key is what you ask with, and the value is what you"
            " want back. A layer answers a query with a sum of all its values, each weighted by how"
            " well its key matches the query."
        ),
        "The bars": (
            "Each bar is one memory's weight in one recall. The target's bar is the signal. Every"
            " other bar adds some of the wrong value, and together they are the interference."
        ),
        "The curve": (
            "The ratio is interference divided by signal, and it rises with the number of memories,"
            " M. Dots are measured, and the line is theory. The store is called full where the"
            " ratio is 1. View 0 counts right answers instead. A matrix still finds the right value"
            " well past that point. A sharp store starts to miss sooner, because a few of its keys"
            " have a close neighbour."
        ),
    },
)
LADDER = (
    "Ladder: every store against M",
    {
        "The lines": (
            "Each line is one store's ratio of interference to signal, against the number of"
            " memories. A store is full where its line crosses 1, so lines further right hold more."
        ),
        "The stores": (
            "outer is a matrix that sums its memories, lstsq is the matrix with the least squared"
            " error, and delta is a matrix that corrects itself and forgets. The relu stores and"
            " swiglu are MLPs, whose bias is a threshold for firing. softmax is attention, whose β"
            " is its sharpness, and the taylor stores are linear attention, which approximates it."
        ),
        "The table": (
            "The table has that capacity, measured and in theory. The order holds only at this β"
            " and bias. Sharper stores hold more, but keep every key and value; view 8 compares"
            " them at equal bytes."
        ),
        "Try next": "Press # for a map of M against d_k, or f for the capacities against d_k.",
    },
)
FLIPPED_LADDER = (
    "Ladder: capacity against d_k",
    {
        "The lines": (
            "Each line is one store's capacity against the keys' dimension. Both axes are"
            " logarithmic, so a line's slope is the power of d_k by which the capacity grows. Dots"
            " are measured, and lines are theory."
        ),
    },
)
CHARACTER = (
    "Character: interference as a picture",
    {
        "The pictures": (
            "The letter's pixels are one value, stored among random ones. Each picture is what a"
            " store really returns for its key, and the speckles are the interference. The number"
            " is that one recall's ratio: above 1 the interference is larger than the letter."
        ),
        "The meters": "Each meter is M as a share of that store's capacity, in theory.",
    },
)
AGE = (
    "Age: stores that forget",
    {
        "The lines": (
            "Across is a memory's age: how many memories were written after it. Up is its ratio of"
            " interference to signal. A store that forgets is clean on the left and swamped on the"
            " right. delta fades gradually, a window drops everything past its edge once M is"
            " larger, and outer and topk treat all ages alike."
        ),
    },
)
KEYS = (
    "Keys: how alike they are",
    {
        "The histogram": (
            "It counts pairs of keys by their cosine, on a log scale, beside the line that random"
            " keys would give. Pairs to the right of that line are more alike than chance. Any"
            " cosine but 0 interferes in a matrix, even a negative one, so the spread matters"
            " as well as the mean."
        ),
        "The table": (
            "It puts these same keys in each store. 'over 1' is the share of keys whose"
            " interference is larger than their signal. Press w to list the worst keys, each with"
            " its rival: the other key that gets the most weight."
        ),
    },
)
CONTEXT = (
    "Context: attention over a long text",
    {
        "The lines": (
            "Each token of a context is a memory. Across is the context's length, and up is the"
            " ratio of interference to signal. At a fixed sharpness β, the line reaches 1 and the"
            " typical recall is swamped. Dots are the typical query, as measured. Lines are the"
            " theory for all queries together, which rare close keys make higher."
        ),
        "The rules": (
            "Long-context models raise β once the context passes a reference length. logn raises it"
            " in proportion to the logarithm of the length. su does so at every length, so it is"
            " softer than the others before the reference length, and is logn after it. yarn is the"
            " rule of the YaRN method, which here raises β the fastest."
        ),
    },
)
