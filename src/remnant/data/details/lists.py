"""Built-in names, cities and jobs. They supply decoys where the rows are about too few people to give a column."""

import regex

_FIRST_NAMES = (
    "Adam Ahmed Alice Amara Ana Andrew Anika Arjun Beatriz Carlos Catherine Chloe Daniel Diego Elif Emily Emma Eric "
    "Fatima Frank George Hannah Helen Henry Hiro Ibrahim Irene Isabel Ivan Jack James Jennifer John Jose Karen Kofi "
    "Lars Leila Linda Luis Margaret Maria Mark Martin Mary Mei Michael Mohammed Nina Oliver Patrick Paul Priya Rachel "
    "Richard Robert Ruth Samuel Sofia Stefan Susan Thomas William Zoe"
)
_SURNAMES = (
    "Adams Ali Allen Anderson Becker Brown Campbell Chen Clark Cohen Costa Davis Diaz Dubois Evans Fischer Garcia "
    "Green Gupta Hall Hansen Harris Hughes Ito Jackson Johnson Jones Kelly Khan Kim King Kowalski Larsen Lee Lewis "
    "Lopez Martin Meyer Miller Moore Morris Murphy Nguyen Novak Okafor Patel Perez Petrov Roberts Rossi Santos Sato "
    "Schmidt Scott Silva Singh Smith Taylor Turner Walker Wang White Wilson Young"
)
_CITIES = (
    "Accra Amsterdam Athens Atlanta Auckland Austin Bangkok Barcelona Beijing Berlin Birmingham Bogota Boston Brussels "
    "Budapest Cairo Calgary Chicago Copenhagen Dallas Delhi Denver Detroit Dublin Edinburgh Geneva Hamburg Helsinki "
    "Houston Istanbul Jakarta Krakow Lagos Lima Lisbon London Lyon Madrid Manchester Manila Melbourne Miami Milan "
    "Montreal Mumbai Munich Nairobi Osaka Oslo Paris Portland Porto Prague Rome Santiago Seattle Seoul Stockholm "
    "Sydney Tokyo Toronto Vienna Warsaw Zurich"
)
_JOBS = (
    "accountant actor analyst architect baker banker barber builder butcher carpenter cashier chef chemist cleaner "
    "clerk dentist designer doctor driver editor electrician engineer farmer firefighter florist gardener journalist "
    "judge lawyer librarian manager mechanic midwife musician nurse painter pharmacist photographer pilot plumber "
    "professor programmer receptionist scientist soldier surgeon tailor teacher translator vet waiter welder writer"
)
FIRST_NAMES, SURNAMES = _FIRST_NAMES.split(), _SURNAMES.split()
PERSON, PLACE, JOB = "name", "place", "job"
# One list for each word of the value or, if there is just one, for all of it.
LISTS = {PERSON: (FIRST_NAMES, SURNAMES), PLACE: (_CITIES.split(),), JOB: (_JOBS.split(),)}

_KIN = "mother|father|wife|husband|spouse|partner|son|daughter|sister|brother|doctor|physician|manager|contact|kin"
_PROPER = r"\p{Lu}\p{Ll}[\p{L}-]*"
# What a question asks for, if its answer is nothing but the value.
ASKED = {
    PERSON: regex.compile(rf"(?i)^who|\b(?:{_KIN})\b"),
    PLACE: regex.compile(r"(?i)\b(?:city|town|hometown|birthplace)\b|^where\b.*\b(?:live|born|from|based)\b"),
    JOB: regex.compile(r"(?i)\b(?:job|occupation|profession|work as|for a living)\b"),
}
# The words that announce a value in a sentence.
ANNOUNCED = {
    PERSON: regex.compile(rf"\b(?:(?:{_KIN})(?: is| was|,)?|Dr\.?|Mrs?\.?|Ms\.?) \K(?!Dr\b){_PROPER} {_PROPER}"),
    PLACE: regex.compile(
        rf"\b(?:(?:lives|lived|born|based|resides|grew up) in|(?:is|comes) from) \K{_PROPER}\b(?! \p{{Lu}})"
    ),
    JOB: regex.compile(r"\bwork(?:s|ed)? as an? \K\p{Ll}+(?=[.,]| (?:in|at|for|and)\b|$)"),
}
