[ -n "${MINIATURE_GATE-}" ] || exit 0
echo $$ >"$MINIATURE_GATE.reached"
while [ -e "$MINIATURE_GATE" ]; do sleep 0.1; done
