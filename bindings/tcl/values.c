/* Tcl's values as C's, and back.
 *
 * Inside Tcl 8.6 a string is not UTF-8: NUL takes two bytes, and a character past U+FFFF is a pair
 * of surrogates. Its encodings also replace what they cannot convert. So all text is converted, and
 * whatever would be altered is refused.
 */

#include "binding.h"

#include <limits.h>
#include <string.h>

/* Tcl panics if a conversion's buffer passes 2 GiB. This is past every limit of libqueue's. */
#define LONGEST_STRING (INT_MAX / 4 + 1)

static void refuse(Call *call, const char *expected, Tcl_Obj *word)
{
    fail(call, LQ_INVALID,
         Tcl_ObjPrintf("expected %s but got \"%.60s\"", expected, Tcl_GetString(word)));
}

/* `name` is NULL for the system's encoding. */
static Tcl_Obj *decoded(const char *name, Bytes bytes)
{
    Tcl_Encoding encoding = Tcl_GetEncoding(NULL, name);
    Tcl_DString buffer;
    Tcl_ExternalToUtfDString(encoding, bytes.data, (int)bytes.length, &buffer);
    Tcl_Obj *text = Tcl_NewStringObj(Tcl_DStringValue(&buffer), Tcl_DStringLength(&buffer));
    Tcl_DStringFree(&buffer);
    Tcl_FreeEncoding(encoding);
    return text;
}

static Bytes kept_copy(Call *call, const void *data, int length)
{
    Tcl_Obj *copy = keep(call, Tcl_NewByteArrayObj(NULL, 0));
    unsigned char *room = Tcl_SetByteArrayLength(copy, length + 1);
    memcpy(room, data, length);
    room[length] = '\0';
    return (Bytes){room, length};
}

/* The result is followed by a NUL. */
static Bytes encoded(Call *call, const char *name, Tcl_Obj *word)
{
    int length;
    const char *string = Tcl_GetStringFromObj(word, &length);
    if (length > LONGEST_STRING) {
        fail(call, LQ_TOO_LARGE, new_text("this text is past the limit of 256 MiB"));
        return (Bytes){"", 0};
    }
    Tcl_Encoding encoding = Tcl_GetEncoding(NULL, name);
    Tcl_DString buffer;
    Tcl_UtfToExternalDString(encoding, string, length, &buffer);
    Bytes bytes = kept_copy(call, Tcl_DStringValue(&buffer), Tcl_DStringLength(&buffer));
    Tcl_DStringFree(&buffer);
    Tcl_FreeEncoding(encoding);
    return bytes;
}

static bool has_lone_surrogate(Bytes utf8)
{
    const unsigned char *bytes = utf8.data;
    for (size_t at = 1; at < utf8.length; at++)
        if (bytes[at - 1] == 0xED && bytes[at] >= 0xA0)
            return true;
    return false;
}

Bytes utf8_of(Call *call, Tcl_Obj *word)
{
    Bytes utf8 = encoded(call, "utf-8", word);
    if (has_lone_surrogate(utf8))
        fail(call, LQ_INVALID, new_text("this text has half of a surrogate pair"));
    return utf8;
}

/* C would end the string at a NUL, and use another name than the one given. */
static const char *c_string(Call *call, Bytes bytes)
{
    if (strlen(bytes.data) != bytes.length)
        fail(call, LQ_INVALID, new_text("only a body, a key or a value can contain NUL"));
    return bytes.data;
}

const char *text_of(Call *call, Tcl_Obj *word)
{
    return word ? c_string(call, utf8_of(call, word)) : NULL;
}

const char *printable(Call *call, Tcl_Obj *word)
{
    Bytes utf8 = encoded(call, "utf-8", word);
    unsigned char *bytes = (unsigned char *)utf8.data;
    for (size_t at = 0; at < utf8.length; at++)
        if (bytes[at] == 0xED && bytes[at + 1] >= 0xA0)
            memset(bytes + at, '?', 3);
        else if (bytes[at] == '\0')
            bytes[at] = '?';
    return utf8.data;
}

Texts texts_of(Call *call, Tcl_Obj *list)
{
    int count = 0;
    Tcl_Obj **words;
    if (list && Tcl_ListObjGetElements(NULL, list, &count, &words) != TCL_OK)
        refuse(call, "a list", list);
    if (count > LONGEST_STRING / (int)sizeof(char *))
        fail(call, LQ_TOO_LARGE, new_text("this list is too long"));
    if (call->code != TCL_OK || count == 0)
        return (Texts){NULL, 0};
    Tcl_Obj *room = keep(call, Tcl_NewByteArrayObj(NULL, 0));
    const char **items = (void *)Tcl_SetByteArrayLength(room, count * sizeof *items);
    for (int at = 0; at < count; at++)
        items[at] = text_of(call, words[at]);
    return (Texts){items, count};
}

Texts pairs_of(Call *call, Tcl_Obj *dict)
{
    Texts pairs = texts_of(call, dict);
    if (pairs.count % 2 == 0)
        return pairs;
    refuse(call, "a dict", dict);
    return (Texts){NULL, 0};
}

/* As Tcl names a file: with ~ expanded, in the system's encoding. */
const char *location_of(Call *call, Tcl_Obj *word)
{
    if (!word)
        return NULL;
    Tcl_Obj *path = *Tcl_GetString(word) == '~' ? Tcl_FSGetNormalizedPath(NULL, word) : word;
    if (!path) {
        refuse(call, "the home of a known user", word);
        return NULL;
    }
    Bytes native = encoded(call, NULL, path);
    if (strcmp(Tcl_GetString(keep(call, decoded(NULL, native))), Tcl_GetString(path)) != 0)
        refuse(call, "a location that the system's encoding can spell", word);
    return c_string(call, native);
}

/* Tcl would keep only the low byte of such a character. */
static bool has_character_past_255(const Tcl_Obj *word)
{
    for (int at = 0; word->bytes && at < word->length; at++)
        if ((unsigned char)word->bytes[at] >= 0xC4)
            return true;
    return false;
}

Bytes bytes_of(Call *call, Tcl_Obj *word)
{
    if (!word)
        return (Bytes){NULL, 0};
    if (option(call, "-text"))
        return utf8_of(call, word);
    /* Only a byte array with no string is known to be bytes, and making its string would be slow. */
    if (word->typePtr != Tcl_GetObjType("bytearray"))
        Tcl_GetString(word);
    if (has_character_past_255(word)) {
        fail(call, LQ_INVALID,
             new_text("expected bytes but got a character above 255; add -text to store UTF-8"));
        return (Bytes){NULL, 0};
    }
    /* The same value may be another of the call's words, and converting that would free these. */
    int length;
    const void *data = Tcl_GetByteArrayFromObj(keep(call, Tcl_DuplicateObj(word)), &length);
    return (Bytes){data, length};
}

/* By way of a double, because Tcl_GetWideIntFromObj() wraps around. */
int64_t whole_of(Call *call, Tcl_Obj *word, int64_t least, int64_t most)
{
    double number;
    if (Tcl_GetDoubleFromObj(NULL, word, &number) == TCL_OK && number >= least && number <= most
        && number == (int64_t)number)
        return (int64_t)number;
    refuse(call, least < 0 ? "a whole number in range" : "a count", word);
    return 0;
}

int64_t count_of(Call *call, Tcl_Obj *word)
{
    return whole_of(call, word, 0, INT64_C(1) << 53);
}

int64_t milliseconds_of(Call *call, Tcl_Obj *word)
{
    double seconds;
    if (Tcl_GetDoubleFromObj(NULL, word, &seconds) == TCL_OK && seconds >= 0) {
        double rounded = seconds * 1000 + 0.5;
        if (rounded >= (double)LQ_FOREVER)
            return LQ_FOREVER;
        /* A short time must not become 0, which turns a setting off. */
        return rounded < 1 ? seconds > 0 : (int64_t)rounded;
    }
    if (strcmp(Tcl_GetString(word), "forever") == 0)
        return LQ_FOREVER;
    refuse(call, "a number of seconds or \"forever\"", word);
    return 0;
}

bool boolean_of(Call *call, Tcl_Obj *word)
{
    int value = 0;
    if (Tcl_GetBooleanFromObj(NULL, word, &value) != TCL_OK)
        refuse(call, "a boolean", word);
    return value;
}

Tcl_Obj *entry_of(Call *call, Tcl_Obj *dict, const char *name)
{
    Tcl_Obj *value = NULL;
    Tcl_DictObjGet(NULL, dict, keep(call, new_text(name)), &value);
    return value ? keep(call, value) : NULL;
}

Tcl_Obj *field_of(Call *call, Tcl_Obj *message, const char *name)
{
    Tcl_Obj *value = entry_of(call, message, name);
    if (!value)
        refuse(call, "a message", message);
    return value;
}

Tcl_Obj *new_utf8(Bytes utf8)
{
    return decoded("utf-8", utf8);
}

Tcl_Obj *new_text(const char *text)
{
    return text ? new_utf8((Bytes){text, strlen(text)}) : Tcl_NewObj();
}

Tcl_Obj *new_bytes(Call *call, Bytes bytes)
{
    if (!option(call, "-text"))
        return Tcl_NewByteArrayObj(bytes.data, (int)bytes.length);
    Tcl_Obj *text = new_utf8(bytes);
    Bytes again = encoded(call, "utf-8", text);
    if (again.length != bytes.length || memcmp(again.data, bytes.data, bytes.length) != 0
        || has_lone_surrogate(bytes))
        fail(call, LQ_INVALID, new_text("what is stored is not UTF-8; read it without -text"));
    return text;
}

Tcl_Obj *new_seconds(int64_t milliseconds)
{
    return milliseconds == LQ_FOREVER ? new_text("forever") : Tcl_NewDoubleObj(milliseconds / 1e3);
}

void put(Tcl_Obj *dict, const char *name, Tcl_Obj *value)
{
    Tcl_DictObjPut(NULL, dict, Tcl_NewStringObj(name, -1), value);
}

Tcl_Obj *new_list(const lq_name_list *names)
{
    Tcl_Obj *list = Tcl_NewObj();
    for (size_t at = 0; at < lq_name_list_count(names); at++)
        Tcl_ListObjAppendElement(NULL, list, new_text(lq_name_list_at(names, at)));
    return list;
}

static Tcl_Obj *new_failures(const lq_message *message)
{
    Tcl_Obj *list = Tcl_NewObj();
    for (size_t at = 0; at < lq_message_failure_count(message); at++) {
        const lq_failure *failure = lq_message_failure_at(message, at);
        Tcl_Obj *dict = Tcl_NewDictObj();
        put(dict, "at", new_seconds(lq_failure_at_ms(failure)));
        put(dict, "host", new_text(lq_failure_host(failure)));
        put(dict, "pid", Tcl_NewWideIntObj(lq_failure_pid(failure)));
        put(dict, "cause", new_text(lq_failure_cause(failure)));
        Tcl_ListObjAppendElement(NULL, list, dict);
    }
    return list;
}

Tcl_Obj *new_message(Call *call, const lq_message *message)
{
    Tcl_Obj *dict = Tcl_NewDictObj(), *tags = Tcl_NewDictObj();
    for (size_t at = 0; at < lq_message_tag_count(message); at++)
        Tcl_DictObjPut(NULL, tags, new_text(lq_message_tag_key_at(message, at)),
                       new_text(lq_message_tag_value_at(message, at)));
    Bytes body;
    body.data = lq_message_body(message, &body.length);
    int64_t due_at_ms = lq_message_due_at_ms(message);
    put(dict, "id", new_text(lq_message_id(message)));
    put(dict, "queue", new_text(lq_message_queue(message)));
    put(dict, "body", new_bytes(call, body));
    put(dict, "tags", tags);
    put(dict, "priority", Tcl_NewWideIntObj(lq_message_priority(message)));
    put(dict, "attempt", Tcl_NewWideIntObj(lq_message_attempt(message)));
    put(dict, "enqueued_at", new_seconds(lq_message_enqueued_at_ms(message)));
    put(dict, "due_at", due_at_ms ? new_seconds(due_at_ms) : Tcl_NewObj());
    put(dict, "group", new_text(lq_message_group(message)));
    put(dict, "failures", new_failures(message));
    return dict;
}

Tcl_Obj *new_messages(Call *call, const lq_message_list *messages)
{
    Tcl_Obj *list = Tcl_NewObj();
    for (size_t at = 0; at < lq_message_list_count(messages); at++)
        Tcl_ListObjAppendElement(NULL, list, new_message(call, lq_message_list_at(messages, at)));
    return list;
}

static Tcl_Obj *new_field(Call *call, const lq_record *record, const char *name)
{
    switch (lq_record_type(record, name)) {
    case LQ_FIELD_NUMBER:
    case LQ_FIELD_SWITCH:
        return Tcl_NewWideIntObj(lq_record_number(record, name));
    case LQ_FIELD_MS:
        return new_seconds(lq_record_number(record, name));
    case LQ_FIELD_NAMES:
        return new_list(lq_record_names(record, name));
    case LQ_FIELD_VALUE:
        return new_value(call, lq_record_value(record, name));
    default:
        return new_text(lq_record_text(record, name));
    }
}

Tcl_Obj *new_record(Call *call, const lq_record *record)
{
    Tcl_Obj *dict = Tcl_NewDictObj();
    const char *name;
    for (size_t at = 0; (name = lq_record_name_at(record, at)); at++)
        put(dict, name, new_field(call, record, name));
    return dict;
}

void deliver_records(Call *call, lq_record_list *records)
{
    Tcl_Obj *list = Tcl_NewObj();
    for (size_t at = 0; at < lq_record_list_count(records); at++)
        Tcl_ListObjAppendElement(NULL, list, new_record(call, lq_record_list_at(records, at)));
    set_result(call, list);
    lq_record_list_free(records);
}
