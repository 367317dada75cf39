package corralbinlog

import (
	"context"
	"regexp"
	"strings"
	"unicode"
)

// Statements are logged as they were typed, in SQL that no parser knows in full. So only their first
// words and the names in them are read, and each doubt is settled towards a Clear.
var (
	// leadingComments stops inside a comment that the server executes, such as /*!40000 ALTER ... */.
	leadingComments = regexp.MustCompile(`^(?s:\s|/\*m?!\d*|/\*.*?\*/|(?:--|#)[^\n]*)*`)

	// ANALYZE counts only before TABLE: on MariaDB, ANALYZE UPDATE runs the update.
	changesNoRows = regexp.MustCompile(`^(savepoint|release|rollback|optimize|flush|grant|revoke|install|uninstall|` +
		`analyze\s+tables?|set\s+(password|default\s+role)|(create|alter|drop|rename)\s+(user|role)|drop\s+(index|trigger))\b`)
	createsFromQuery = regexp.MustCompile(`^create\s+(or\s+replace\s+)?(temporary\s+)?table\b(?s:.*)\bselect\b`)
	definesTables    = regexp.MustCompile(`^(create|alter|drop|rename|truncate|repair)\b`)
	onlyAdds         = regexp.MustCompile(`^create\s+(table|(unique\s+)?index|definer|trigger|algorithm|view|database|schema)\b`)
	databaseWord     = regexp.MustCompile(`\b(database|schema)\b`)
)

// readStatement adds a statement to the current transaction, and reports whether it is the last.
func (r *reader) readStatement(ctx context.Context, defaultDatabase, text string) (ends bool, err error) {
	text = strings.ToLower(text)
	switch {
	case text == "begin" || strings.HasPrefix(text, "xa start "):
		r.begun = true
		return false, nil
	case text == "commit" || text == "rollback":
		return true, nil
	case strings.HasPrefix(text, "xa "):
		return r.readXA(text), nil
	}
	text = text[len(leadingComments.FindString(text)):]
	if text == "" || changesNoRows.MatchString(text) {
		return !r.begun, nil
	}
	if !definesTables.MatchString(text) || createsFromQuery.MatchString(text) {
		// Through a trigger, a view or a function, it can write to tables that it does not name.
		r.current.clear(statementEvent, r.schema.rules...)
		return !r.begun, nil
	}
	named := false
	for name, t := range r.schema.tables {
		if !mayName(text, defaultDatabase, name) {
			continue
		}
		named = true
		if !onlyAdds.MatchString(text) {
			r.current.clear(schemaChange, t.rules()...)
		}
	}
	if named {
		// All of them: renaming one table changes the foreign keys of others.
		err = r.reload(ctx, r.schema.names()...)
	}
	return !r.begun, err
}

// mayName reports whether a statement, in lower case, may name the table or its whole database.
func mayName(text, defaultDatabase string, table tableName) bool {
	namesDatabase := hasWord(text, table.database)
	if namesDatabase && databaseWord.MatchString(text) {
		return true
	}
	return hasWord(text, table.name) && (namesDatabase || strings.EqualFold(defaultDatabase, table.database))
}

func hasWord(text, word string) bool {
	// Such a name is spelled in more than one way, depending on the quotes and the client's character set.
	if strings.ContainsFunc(word, func(r rune) bool { return r > unicode.MaxASCII || r == '`' || r == '"' }) {
		return true
	}
	// A digit may come before it, as the version of an executed comment.
	return regexp.MustCompile(`(^|[^a-z_$])` + regexp.QuoteMeta(strings.ToLower(word)) + `($|[^a-z0-9_$])`).MatchString(text)
}
